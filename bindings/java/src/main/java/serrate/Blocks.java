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
    final Fields<T> fields = new Fields<>(this);

    Options() {}

    /** Gives the norm's scale: [width], of x's type or float32. */
    public final T normScale(Tensor normScale) {
      return fields.set("norm_scale", normScale);
    }

    /** Gives the norm's bias, which is like its scale. */
    public final T normBias(Tensor normBias) {
      return fields.set("norm_bias", normBias);
    }

    /** Sets what is added to the variance; by default 1e-5, or 1e-6 for RMSNorm. */
    public final T epsilon(double epsilon) {
      return fields.set("epsilon", Call.explicit(epsilon));
    }

    /** Selects RMSNorm in place of LayerNorm. */
    public final T rms(boolean rms) {
      return fields.set("norm_kind", Norm.kind(rms));
    }

    /** Computes x + f(norm(x)). */
    public final T preNorm(boolean preNorm) {
      return fields.set("pre_norm", preNorm);
    }

    /** Does not add x to the result of f. */
    public final T omitResidual(boolean omitResidual) {
      return fields.set("omit_residual", omitResidual);
    }

    /** Sets the order of the weights' axes; by default, {@link WeightLayout#OUT_IN}. */
    public final T weightLayout(WeightLayout weightLayout) {
      return fields.set("weight_layout", weightLayout.value);
    }

    /** Lets a GPU round float32 operands to TF32, which is faster. */
    public final T allowTf32(boolean allowTf32) {
      return fields.set("allow_tf32", allowTf32);
    }

    /** Gives a dropout of the result of f. */
    public final T dropout(Dropout dropout) {
      return fields.set("dropout", dropout);
    }

    /** Gives the tensor that receives the result, in place of a new one. It may be x. */
    public final T out(Tensor out) {
      return fields.out(out);
    }

    // Without a seed, every call would draw the same mask.
    final void requireSeed(String rateField, String name) {
      if (fields.values.get(rateField) instanceof Double rate && rate != 0 && !fields.has("dropout")) {
        throw SerrateException.invalid(
            "%s is given without a dropout, which has its seed; give one, with a rate of 0 if need be", name);
      }
    }
  }

  /** The options of {@link Blocks#attention}. */
  public static final class AttentionOptions extends Options<AttentionOptions> {
    final Fields<AttentionOptions> backward = new Fields<>(this);
    private KVCache cache = KVCache.NONE;
    private Tensor newLengths;

    /** Selects every default. */
    public AttentionOptions() {}

    /** Sets the heads of k and v, which divide those of q and by default equal them. */
    public AttentionOptions kvHeads(int kvHeads) {
      return fields.set("kv_heads", kvHeads);
    }

    /** See {@link Attention.Options#qOffsets(Tensor)}. */
    public AttentionOptions offsets(Tensor offsets) {
      return fields.set("offsets", offsets);
    }

    /** See {@link Attention.Options#qLengths(Tensor)}. */
    public AttentionOptions lengths(Tensor lengths) {
      return fields.set("lengths", lengths);
    }

    /** See {@link Attention.Options#scale(double)}. */
    public AttentionOptions scale(double scale) {
      return fields.set("scale", Call.explicit(scale));
    }

    /** See {@link Attention.Options#softcap(double)}. */
    public AttentionOptions softcap(double softcap) {
      return fields.set("softcap", softcap);
    }

    /** See {@link Attention.Options#causal(boolean)}. */
    public AttentionOptions causal(boolean causal) {
      return fields.set("causal", causal);
    }

    /** See {@link Attention.Options#bias(Tensor)}. */
    public AttentionOptions bias(Tensor bias) {
      return fields.set("bias", bias);
    }

    /** See {@link Attention.Options#blockBias(Tensor)}. */
    public AttentionOptions blockBias(Tensor blockBias) {
      return fields.set("block_bias", blockBias);
    }

    /** See {@link Attention.Options#relativeBias(Tensor)}. */
    public AttentionOptions relativeBias(Tensor relativeBias) {
      return fields.set("relative_bias", relativeBias);
    }

    /** See {@link Attention.Options#alibiSlopes(Tensor)}. */
    public AttentionOptions alibiSlopes(Tensor alibiSlopes) {
      return fields.set("alibi_slopes", alibiSlopes);
    }

    /** See {@link Attention.Options#sinks(Tensor)}. */
    public AttentionOptions sinks(Tensor sinks) {
      return fields.set("sinks", sinks);
    }

    /** Rotates the queries and the keys. */
    public AttentionOptions rotation(Rotation rotation) {
      return fields.setAll((rotation == null ? Rotation.NONE : rotation).fields());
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
      return fields.set("lse", lse);
    }

    /** See {@link CallOptions#status(Tensor)}. */
    public AttentionOptions status(Tensor status) {
      return fields.set("status", status);
    }

    /** Sets the rate of a second dropout, of attention's weights. The rest comes from the block's dropout. */
    public AttentionOptions attentionDropoutRate(double attentionDropoutRate) {
      return fields.set("attention_dropout_rate", attentionDropoutRate);
    }

    /** For the backward pass; see {@link AttentionBackward.Options#gradLse(Tensor)}. */
    public AttentionOptions gradLse(Tensor gradLse) {
      return backward.set("grad_lse", gradLse);
    }

    /** For the backward pass; see {@link AttentionBackward.Options#gradBias(Tensor)}. */
    public AttentionOptions gradBias(Tensor gradBias) {
      return backward.set("grad_bias", gradBias);
    }

    /** For the backward pass; see {@link AttentionBackward.Options#gradBlockBias(Tensor)}. */
    public AttentionOptions gradBlockBias(Tensor gradBlockBias) {
      return backward.set("grad_block_bias", gradBlockBias);
    }

    /** For the backward pass; see {@link AttentionBackward.Options#gradRelativeBias(Tensor)}. */
    public AttentionOptions gradRelativeBias(Tensor gradRelativeBias) {
      return backward.set("grad_relative_bias", gradRelativeBias);
    }

    /** For the backward pass; see {@link AttentionBackward.Options#gradSinks(Tensor)}. */
    public AttentionOptions gradSinks(Tensor gradSinks) {
      return backward.set("grad_sinks", gradSinks);
    }

    /** For the backward pass; see {@link AttentionBackward.Options#deterministic(boolean)}. */
    public AttentionOptions deterministic(boolean deterministic) {
      return backward.set("deterministic", deterministic);
    }

    /** See {@link Attention.Options#window(int, int)}. */
    public AttentionOptions window(int left, int right) {
      return fields.setAll(Attention.spans(left, right));
    }
  }

  /** The options of {@link Blocks#feedforward}. */
  public static final class FeedforwardOptions extends Options<FeedforwardOptions> {
    /** Selects every default. */
    public FeedforwardOptions() {}

    /** Gives a projection shaped like up, which makes f(h) = down(activation(gate(h)) * up(h)). */
    public FeedforwardOptions gate(Projection gate) {
      Projection given = gate == null ? Projection.NONE : gate;
      fields.set("gate_weight", given.weight);
      return fields.set("gate_bias", given.bias);
    }

    /** Sets the rate of a second dropout, of the input of down. The rest comes from the block's dropout. */
    public FeedforwardOptions activationDropoutRate(double activationDropoutRate) {
      return fields.set("activation_dropout_rate", activationDropoutRate);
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
    return attentionCall("fused_attention", x, qkv, output, heads, options).run(stream, "out");
  }

  /** Runs a block whose f(h) is down(activation(up(h))). x is [..., width]. */
  public static Tensor feedforward(
      Stream stream, Tensor x, Projection up, Projection down, Activation activation, FeedforwardOptions options) {
    return feedforwardCall("fused_feedforward", x, up, down, activation, options).run(stream, "out");
  }

  static Operation attentionCall(
      String name, Tensor x, Projection qkv, Projection output, int heads, AttentionOptions options) {
    options.requireSeed("attention_dropout_rate", "attentionDropoutRate");
    return new Operation(name, options.fields)
        .set("x", x)
        .set("qkv_weight", qkv.weight)
        .set("qkv_bias", qkv.bias)
        .set("out_weight", output.weight)
        .set("out_bias", output.bias)
        .set("heads", heads)
        .setAll(options.cache.fields(options.newLengths));
  }

  static Operation feedforwardCall(
      String name, Tensor x, Projection up, Projection down, Activation activation, FeedforwardOptions options) {
    options.requireSeed("activation_dropout_rate", "activationDropoutRate");
    return new Operation(name, options.fields)
        .set("x", x)
        .set("up_weight", up.weight)
        .set("up_bias", up.bias)
        .set("down_weight", down.weight)
        .set("down_bias", down.bias)
        .set("activation", activation.value);
  }
}
