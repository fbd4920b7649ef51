package serrate;

/** The two halves of a transformer layer. With f for its own work, each computes norm(x + f(x)) in one call. */
public final class Blocks {
  private Blocks() {}

  /** The order of the axes of weights of rank 2. */
  public enum WeightLayout {
    /** As in PyTorch. */
    OUT_IN(Native.SERRATE_WEIGHTS_OUT_IN),
    /** As in Paddle and ONNX. */
    IN_OUT(Native.SERRATE_WEIGHTS_IN_OUT);

    final int value;

    WeightLayout(int value) {
      this.value = value;
    }
  }

  /**
   * One of a block's products.
   *
   * @param weight [out, in] by default, of x's type
   * @param bias null, or [out] and of x's type or float32
   */
  public record Projection(Tensor weight, Tensor bias) {
    static final Projection NONE = new Projection(null, null);
  }

  /**
   * The options of both blocks.
   *
   * @param <T> the class that each setter returns
   */
  public abstract static class Options<T extends Options<T>> {
    Tensor normScale;
    Tensor normBias;
    double epsilon;
    boolean rms;
    boolean preNorm;
    boolean omitResidual;
    WeightLayout weightLayout = WeightLayout.OUT_IN;
    boolean allowTf32;
    Dropout dropout;
    Tensor out;

    Options() {}

    /** Gives the norm's scale: [width], of x's type or float32. */
    public final T normScale(Tensor normScale) {
      this.normScale = normScale;
      return self();
    }

    /** Gives the norm's bias, which is like its scale. */
    public final T normBias(Tensor normBias) {
      this.normBias = normBias;
      return self();
    }

    /** Sets what is added to the variance; by default 1e-5, or 1e-6 for RMSNorm. */
    public final T epsilon(double epsilon) {
      this.epsilon = Call.explicit(epsilon);
      return self();
    }

    /** Selects RMSNorm in place of LayerNorm. */
    public final T rms(boolean rms) {
      this.rms = rms;
      return self();
    }

    /** Computes x + f(norm(x)). */
    public final T preNorm(boolean preNorm) {
      this.preNorm = preNorm;
      return self();
    }

    /** Does not add x to the result of f. */
    public final T omitResidual(boolean omitResidual) {
      this.omitResidual = omitResidual;
      return self();
    }

    /** Sets the order of the weights' axes; by default, {@link WeightLayout#OUT_IN}. */
    public final T weightLayout(WeightLayout weightLayout) {
      this.weightLayout = weightLayout;
      return self();
    }

    /** Lets a GPU round float32 operands to TF32, which is faster. */
    public final T allowTf32(boolean allowTf32) {
      this.allowTf32 = allowTf32;
      return self();
    }

    /** Gives a dropout of the result of f. */
    public final T dropout(Dropout dropout) {
      this.dropout = dropout;
      return self();
    }

    /** Gives the tensor that receives the result, in place of a new one. It may be x. */
    public final T out(Tensor out) {
      this.out = out;
      return self();
    }

    // Without a seed, every call would draw the same mask.
    final double innerRate(double rate, String name) {
      if (rate != 0 && dropout == null) {
        throw SerrateException.invalid(
            "%s is given without a dropout, which has its seed; give one, with a rate of 0 if need be", name);
      }
      return rate;
    }

    @SuppressWarnings("unchecked")
    private T self() {
      return (T) this;
    }
  }

  /** The options of {@link Blocks#attention}. */
  public static final class AttentionOptions extends Options<AttentionOptions> {
    private int kvHeads;
    private Tensor offsets;
    private Tensor lengths;
    private double scale;
    private double softcap;
    private boolean causal;
    private Tensor bias;
    private Tensor blockBias;
    private Tensor relativeBias;
    private Tensor alibiSlopes;
    private Tensor sinks;
    private Tensor lse;
    private Tensor status;
    private Rotation rotation = Rotation.NONE;
    private KVCache cache = KVCache.NONE;
    private Tensor newLengths;
    private long leftSpan;
    private long rightSpan;
    private double attentionDropoutRate;
    Tensor gradLse;
    Tensor gradBias;
    Tensor gradBlockBias;
    Tensor gradRelativeBias;
    Tensor gradSinks;
    boolean deterministic;

    /** Selects every default. */
    public AttentionOptions() {}

    /** Sets the heads of k and v, which divide those of q and by default equal them. */
    public AttentionOptions kvHeads(int kvHeads) {
      this.kvHeads = kvHeads;
      return this;
    }

    /** See {@link Attention.Options#qOffsets(Tensor)}. */
    public AttentionOptions offsets(Tensor offsets) {
      this.offsets = offsets;
      return this;
    }

    /** See {@link Attention.Options#qLengths(Tensor)}. */
    public AttentionOptions lengths(Tensor lengths) {
      this.lengths = lengths;
      return this;
    }

    /** See {@link Attention.Options#scale(double)}. */
    public AttentionOptions scale(double scale) {
      this.scale = Call.explicit(scale);
      return this;
    }

    /** See {@link Attention.Options#softcap(double)}. */
    public AttentionOptions softcap(double softcap) {
      this.softcap = softcap;
      return this;
    }

    /** See {@link Attention.Options#causal(boolean)}. */
    public AttentionOptions causal(boolean causal) {
      this.causal = causal;
      return this;
    }

    /** See {@link Attention.Options#bias(Tensor)}. */
    public AttentionOptions bias(Tensor bias) {
      this.bias = bias;
      return this;
    }

    /** See {@link Attention.Options#blockBias(Tensor)}. */
    public AttentionOptions blockBias(Tensor blockBias) {
      this.blockBias = blockBias;
      return this;
    }

    /** See {@link Attention.Options#relativeBias(Tensor)}. */
    public AttentionOptions relativeBias(Tensor relativeBias) {
      this.relativeBias = relativeBias;
      return this;
    }

    /** See {@link Attention.Options#alibiSlopes(Tensor)}. */
    public AttentionOptions alibiSlopes(Tensor alibiSlopes) {
      this.alibiSlopes = alibiSlopes;
      return this;
    }

    /** See {@link Attention.Options#sinks(Tensor)}. */
    public AttentionOptions sinks(Tensor sinks) {
      this.sinks = sinks;
      return this;
    }

    /** Rotates the queries and the keys. */
    public AttentionOptions rotation(Rotation rotation) {
      this.rotation = rotation == null ? Rotation.NONE : rotation;
      return this;
    }

    /** Appends the tokens' keys and values to a cache. The queries attend to all that it then holds. */
    public AttentionOptions cache(KVCache cache) {
      this.cache = cache == null ? KVCache.NONE : cache;
      return this;
    }

    /** See {@link Serving.AppendOptions#newLengths(Tensor)}. */
    public AttentionOptions newLengths(Tensor newLengths) {
      this.newLengths = newLengths;
      return this;
    }

    /** See {@link Attention.Options#lse(Tensor)}. */
    public AttentionOptions lse(Tensor lse) {
      this.lse = lse;
      return this;
    }

    /** See {@link CallOptions#status(Tensor)}. */
    public AttentionOptions status(Tensor status) {
      this.status = status;
      return this;
    }

    /** Sets the rate of a second dropout, of attention's weights. The rest comes from the block's dropout. */
    public AttentionOptions attentionDropoutRate(double attentionDropoutRate) {
      this.attentionDropoutRate = attentionDropoutRate;
      return this;
    }

    /** For the backward pass; see {@link AttentionBackward.Options#gradLse(Tensor)}. */
    public AttentionOptions gradLse(Tensor gradLse) {
      this.gradLse = gradLse;
      return this;
    }

    /** For the backward pass; see {@link AttentionBackward.Options#gradBias(Tensor)}. */
    public AttentionOptions gradBias(Tensor gradBias) {
      this.gradBias = gradBias;
      return this;
    }

    /** For the backward pass; see {@link AttentionBackward.Options#gradBlockBias(Tensor)}. */
    public AttentionOptions gradBlockBias(Tensor gradBlockBias) {
      this.gradBlockBias = gradBlockBias;
      return this;
    }

    /** For the backward pass; see {@link AttentionBackward.Options#gradRelativeBias(Tensor)}. */
    public AttentionOptions gradRelativeBias(Tensor gradRelativeBias) {
      this.gradRelativeBias = gradRelativeBias;
      return this;
    }

    /** For the backward pass; see {@link AttentionBackward.Options#gradSinks(Tensor)}. */
    public AttentionOptions gradSinks(Tensor gradSinks) {
      this.gradSinks = gradSinks;
      return this;
    }

    /** For the backward pass; see {@link AttentionBackward.Options#deterministic(boolean)}. */
    public AttentionOptions deterministic(boolean deterministic) {
      this.deterministic = deterministic;
      return this;
    }

    /** See {@link Attention.Options#window(int, int)}. */
    public AttentionOptions window(int left, int right) {
      leftSpan = Attention.spanOf(left, "left");
      rightSpan = Attention.spanOf(right, "right");
      return this;
    }
  }

  /** The options of {@link Blocks#feedforward}. */
  public static final class FeedforwardOptions extends Options<FeedforwardOptions> {
    Projection gate = Projection.NONE;
    private double activationDropoutRate;

    /** Selects every default. */
    public FeedforwardOptions() {}

    /** Gives a projection shaped like up, which makes f(h) = down(activation(gate(h)) * up(h)). */
    public FeedforwardOptions gate(Projection gate) {
      this.gate = gate == null ? Projection.NONE : gate;
      return this;
    }

    /** Sets the rate of a second dropout, of the input of down. The rest comes from the block's dropout. */
    public FeedforwardOptions activationDropoutRate(double activationDropoutRate) {
      this.activationDropoutRate = activationDropoutRate;
      return this;
    }
  }

  /**
   * Runs a block whose f is a QKV projection, self-attention and an output projection. x is packed, as [tokens, width]
   * with offsets, or padded, as [batch, tokens, width] with lengths. qkv's weight has the rows for q, then k, then v,
   * or is Paddle's [3, heads, dim, width].
   *
   * @return x's type and shape. A row that belongs to no sequence is zero.
   */
  public static Tensor attention(
      Stream stream, Tensor x, Projection qkv, Projection output, int heads, AttentionOptions options) {
    try (var call = new Call(stream); var args = new SerrateFusedAttentionArgs()) {
      Tensor out = call.output(options.out, x.dtype(), x.shape());
      describe(call, args, x, qkv, output, heads, options);
      args.setOut(call.use(out));
      args.setLse(call.use(options.lse));
      call.run(Native::serrateFusedAttentionWorkspaceSize, Native::serrateFusedAttention, args);
      return out;
    }
  }

  /** Runs a block whose f(h) is down(activation(up(h))). x is [..., width]. */
  public static Tensor feedforward(
      Stream stream, Tensor x, Projection up, Projection down, Activation activation, FeedforwardOptions options) {
    try (var call = new Call(stream); var args = new SerrateFusedFeedforwardArgs()) {
      Tensor out = call.output(options.out, x.dtype(), x.shape());
      describe(call, args, x, up, down, activation, options);
      args.setOut(call.use(out));
      call.run(Native::serrateFusedFeedforwardWorkspaceSize, Native::serrateFusedFeedforward, args);
      return out;
    }
  }

  static void describe(Call call, SerrateFusedAttentionArgs args, Tensor x, Projection qkv, Projection output,
      int heads, AttentionOptions options) {
    args.setX(call.use(x));
    args.setNormScale(call.use(options.normScale));
    args.setNormBias(call.use(options.normBias));
    args.setEpsilon(options.epsilon);
    args.setNormKind(Norm.kind(options.rms));
    args.setPreNorm(Call.flag(options.preNorm));
    args.setOmitResidual(Call.flag(options.omitResidual));
    args.setWeightLayout(options.weightLayout.value);
    args.setAllowTf32(Call.flag(options.allowTf32));
    args.setQkvWeight(call.use(qkv.weight));
    args.setQkvBias(call.use(qkv.bias));
    args.setOutWeight(call.use(output.weight));
    args.setOutBias(call.use(output.bias));
    args.setHeads(heads);
    args.setKvHeads(options.kvHeads);
    args.setOffsets(call.use(options.offsets));
    args.setLengths(call.use(options.lengths));
    args.setKCache(call.use(options.cache.k()));
    args.setVCache(call.use(options.cache.v()));
    args.setCacheLengths(call.use(options.cache.lengths()));
    args.setNewCacheLengths(call.use(options.cache.advanced(options.newLengths)));
    args.setPageTable(call.use(options.cache.pageTable()));
    args.setKScale(call.use(options.cache.kScale()));
    args.setVScale(call.use(options.cache.vScale()));
    args.setCos(call.use(options.rotation.cos()));
    args.setSin(call.use(options.rotation.sin()));
    args.setInterleaved(Call.flag(options.rotation.interleaved()));
    args.setBias(call.use(options.bias));
    args.setBlockBias(call.use(options.blockBias));
    args.setRelativeBias(call.use(options.relativeBias));
    args.setAlibiSlopes(call.use(options.alibiSlopes));
    args.setSinks(call.use(options.sinks));
    args.setStatus(call.use(options.status));
    args.setScale(options.scale);
    args.setSoftcap(options.softcap);
    args.setLeftSpan(options.leftSpan);
    args.setRightSpan(options.rightSpan);
    args.setCausal(Call.flag(options.causal));
    Dropout.describe(call, args, options.dropout);
    args.setAttentionDropoutRate(options.innerRate(options.attentionDropoutRate, "attentionDropoutRate"));
  }

  static void describe(Call call, SerrateFusedFeedforwardArgs args, Tensor x, Projection up, Projection down,
      Activation activation, FeedforwardOptions options) {
    args.setX(call.use(x));
    args.setNormScale(call.use(options.normScale));
    args.setNormBias(call.use(options.normBias));
    args.setEpsilon(options.epsilon);
    args.setNormKind(Norm.kind(options.rms));
    args.setPreNorm(Call.flag(options.preNorm));
    args.setOmitResidual(Call.flag(options.omitResidual));
    args.setWeightLayout(options.weightLayout.value);
    args.setAllowTf32(Call.flag(options.allowTf32));
    args.setUpWeight(call.use(up.weight));
    args.setUpBias(call.use(up.bias));
    args.setGateWeight(call.use(options.gate.weight));
    args.setGateBias(call.use(options.gate.bias));
    args.setDownWeight(call.use(down.weight));
    args.setDownBias(call.use(down.bias));
    args.setActivation(activation.value);
    Dropout.describe(call, args, options.dropout);
    args.setActivationDropoutRate(options.innerRate(options.activationDropoutRate, "activationDropoutRate"));
  }
}
