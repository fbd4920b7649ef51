package serrate;

/**
 * The options that operations share. Options are read during a call and not kept, so they can be reused.
 *
 * @param <T> the class of an operation's options, which each setter returns
 */
public abstract class CallOptions<T extends CallOptions<T>> {
  final Fields<T> fields = new Fields<>(this);

  CallOptions() {}

  /** Gives the tensor that receives the result, in place of a new one. */
  public final T out(Tensor out) {
    return fields.out(out);
  }

  /**
   * Gives a tensor from {@link Tensor#status(Stream)} that receives this call's fault, which then troubles no other
   * user of the context.
   */
  public final T status(Tensor status) {
    return fields.set("status", status);
  }
}
