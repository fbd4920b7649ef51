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
    private final Attention.Options forward;
    private Tensor gradLse;
    private boolean deterministic;
    private Tensor gradQ;
    private Tensor gradK;
    private Tensor gradV;
    private Tensor gradBias;
    private Tensor gradBlockBias;
    private Tensor gradRelativeBias;
    private Tensor gradSinks;
    private Tensor status;

    /** Takes the forward call's options. Their out, lse, status and batchInvariant are not used. */
    public Options(Attention.Options forward) {
      this.forward = forward;
    }

    /** Gives the gradient of the log-sum-exp, if that was used too. */
    public Options gradLse(Tensor gradLse) {
      this.gradLse = gradLse;
      return this;
    }

    /** Makes the same call give the same bits. The CPU always does. */
    public Options deterministic(boolean deterministic) {
      this.deterministic = deterministic;
      return this;
    }

    /** Gives the tensor that receives the gradient of q, in place of a new one. */
    public Options gradQ(Tensor gradQ) {
      this.gradQ = gradQ;
      return this;
    }

    /** Gives the tensor that receives the gradient of k, in place of a new one. */
    public Options gradK(Tensor gradK) {
      this.gradK = gradK;
      return this;
    }

    /** Gives the tensor that receives the gradient of v, in place of a new one. */
    public Options gradV(Tensor gradV) {
      this.gradV = gradV;
      return this;
    }

    /** Gives a contiguous float32 tensor, shaped like the bias, that receives its gradient. */
    public Options gradBias(Tensor gradBias) {
      this.gradBias = gradBias;
      return this;
    }

    /** Gives a contiguous float32 tensor, shaped like the block bias, that receives its gradient. */
    public Options gradBlockBias(Tensor gradBlockBias) {
      this.gradBlockBias = gradBlockBias;
      return this;
    }

    /** Gives a contiguous float32 tensor, shaped like the relative bias, that receives its gradient. */
    public Options gradRelativeBias(Tensor gradRelativeBias) {
      this.gradRelativeBias = gradRelativeBias;
      return this;
    }

    /** Gives a contiguous float32 tensor, shaped like the sinks, that receives their gradient. */
    public Options gradSinks(Tensor gradSinks) {
      this.gradSinks = gradSinks;
      return this;
    }

    /** Gives a tensor that receives the fault; see {@link CallOptions#status(Tensor)}. */
    public Options status(Tensor status) {
      this.status = status;
      return this;
    }
  }

  /**
   * Takes the forward call's inputs, result and log-sum-exp, and computes the weights and the dropout mask again. Rows
   * that belong to no sequence get zeros.
   */
  public static Gradients run(
      Stream stream, Tensor gradOut, Tensor q, Tensor k, Tensor v, Tensor out, Tensor lse, Options options) {
    try (var call = new Call(stream); var args = new SerrateAttentionBackwardArgs()) {
      Attention.Options forward = options.forward;
      if (forward.pageTable != null || forward.kScale != null || forward.vScale != null) {
        throw SerrateException.unsupported("a paged or FP8 cache has no gradient");
      }
      Tensor gradQ = call.output(options.gradQ, q.dtype(), q.shape());
      Tensor gradK = call.output(options.gradK, k.dtype(), k.shape());
      Tensor gradV = call.output(options.gradV, v.dtype(), v.shape());
      args.setGradOut(call.use(gradOut));
      args.setQ(call.use(q));
      args.setK(call.use(k));
      args.setV(call.use(v));
      args.setOut(call.use(out));
      args.setLse(call.use(lse));
      args.setGradQ(call.use(gradQ));
      args.setGradK(call.use(gradK));
      args.setGradV(call.use(gradV));
      args.setGradLse(call.use(options.gradLse));
      args.setGradBias(call.use(options.gradBias));
      args.setGradBlockBias(call.use(options.gradBlockBias));
      args.setGradRelativeBias(call.use(options.gradRelativeBias));
      args.setGradSinks(call.use(options.gradSinks));
      args.setStatus(call.use(options.status));
      args.setQOffsets(call.use(forward.qOffsets));
      args.setKvOffsets(call.use(forward.kvOffsets));
      args.setQLengths(call.use(forward.qLengths));
      args.setKvLengths(call.use(forward.kvLengths));
      args.setBias(call.use(forward.bias));
      args.setBlockBias(call.use(forward.blockBias));
      args.setRelativeBias(call.use(forward.relativeBias));
      args.setAlibiSlopes(call.use(forward.alibiSlopes));
      args.setSinks(call.use(forward.sinks));
      args.setScale(forward.scale);
      args.setSoftcap(forward.softcap);
      args.setLeftSpan(forward.leftSpan);
      args.setRightSpan(forward.rightSpan);
      args.setCausal(Call.flag(forward.causal));
      args.setAlign(forward.align.value);
      args.setAllowTf32(Call.flag(forward.allowTf32));
      args.setDeterministic(Call.flag(options.deterministic));
      Dropout.describe(call, args, forward.dropout);
      call.run(Native::serrateAttentionBackwardWorkspaceSize, Native::serrateAttentionBackward, args);
      return new Gradients(gradQ, gradK, gradV);
    }
  }
}
