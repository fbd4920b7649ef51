package serrate;

/** The gradients of {@link Attention#forward}. */
public final class AttentionBackward {
  private AttentionBackward() {}

  /**
   * The gradients of attention's inputs, each with its input's shape and type.
   *
   * @param q that of the queries
   * @param k that of the keys
   * @param v that of the values
   */
  public record Gradients(Tensor q, Tensor k, Tensor v) implements AutoCloseable {
    @Override
    public void close() {
      q.close();
      k.close();
      v.close();
    }
  }

  /** The options of {@link AttentionBackward#run}. */
  public static final class Options {
    final Fields<Options> fields = new Fields<>(this);
    private final Attention.Options forward;

    /** Takes the forward call's options. Their out, lse, status, dtype and batchInvariant are not used. */
    public Options(Attention.Options forward) {
      this.forward = forward;
    }

    /** Gives the gradient of the log-sum-exp, if that was used too. */
    public Options gradLse(Tensor gradLse) {
      return fields.set("grad_lse", gradLse);
    }

    /** Makes the same call give the same bits. The CPU always does. */
    public Options deterministic(boolean deterministic) {
      return fields.set("deterministic", deterministic);
    }

    /** Gives the tensor that receives the gradient of q, in place of a new one. */
    public Options gradQ(Tensor gradQ) {
      return fields.set("grad_q", gradQ);
    }

    /** Gives the tensor that receives the gradient of k, in place of a new one. */
    public Options gradK(Tensor gradK) {
      return fields.set("grad_k", gradK);
    }

    /** Gives the tensor that receives the gradient of v, in place of a new one. */
    public Options gradV(Tensor gradV) {
      return fields.set("grad_v", gradV);
    }

    /** Gives a contiguous float32 tensor, shaped like the bias, that receives its gradient. */
    public Options gradBias(Tensor gradBias) {
      return fields.set("grad_bias", gradBias);
    }

    /** Gives a contiguous float32 tensor, shaped like the block bias, that receives its gradient. */
    public Options gradBlockBias(Tensor gradBlockBias) {
      return fields.set("grad_block_bias", gradBlockBias);
    }

    /** Gives a contiguous float32 tensor, shaped like the relative bias, that receives its gradient. */
    public Options gradRelativeBias(Tensor gradRelativeBias) {
      return fields.set("grad_relative_bias", gradRelativeBias);
    }

    /** Gives a contiguous float32 tensor, shaped like the sinks, that receives their gradient. */
    public Options gradSinks(Tensor gradSinks) {
      return fields.set("grad_sinks", gradSinks);
    }

    /** Gives a tensor that receives the fault; see {@link CallOptions#status(Tensor)}. */
    public Options status(Tensor status) {
      return fields.set("status", status);
    }
  }

  /**
   * Takes the forward call's inputs, result and log-sum-exp, and computes the weights and the dropout mask again. Rows
   * that belong to no sequence get zeros.
   */
  public static Gradients run(
      Stream stream, Tensor gradOut, Tensor q, Tensor k, Tensor v, Tensor out, Tensor lse, Options options) {
    Fields<?> forward = options.forward.fields;
    if (forward.has("page_table") || forward.has("q_scale") || forward.has("k_scale") || forward.has("v_scale")) {
      throw SerrateException.unsupported("a paged or FP8 cache has no gradient");
    }
    var operation = new Operation("attention_backward", forward).without("status", "batch_invariant");
    operation.setAll(options.fields.values)
        .set("grad_out", gradOut)
        .set("q", q)
        .set("k", k)
        .set("v", v)
        .set("out", out)
        .set("lse", lse);
    Tensor[] gradients = operation.outputs("grad_q", "grad_k", "grad_v").run(stream);
    return new Gradients(gradients[0], gradients[1], gradients[2]);
  }
}
