package serrate;

/** The gradients of {@link Norm#layer} and {@link Norm#rms}. The parameters' have the same bits on every run. */
public final class NormBackward {
  private NormBackward() {}

  /** The options of both backward passes. */
  public static final class Options {
    final Fields<Options> fields = new Fields<>(this);

    /** Selects every default. */
    public Options() {}

    /** Gives the forward call's scale. */
    public Options scale(Tensor scale) {
      return fields.set("scale", scale);
    }

    /** Sets the forward call's epsilon. */
    public Options epsilon(double epsilon) {
      return fields.set("epsilon", Call.explicit(epsilon));
    }

    /** Gives the forward call's dropout. */
    public Options dropout(Dropout dropout) {
      return fields.set("dropout", dropout);
    }

    /** Sets the forward call's count of normalised axes. */
    public Options normRank(int normRank) {
      return fields.set("norm_rank", normRank);
    }

    /** Gives the gradient that reaches z from its other users. */
    public Options gradSum(Tensor gradSum) {
      return fields.set("grad_sum", gradSum);
    }

    /** Gives the tensor that receives the result, in place of a new one. It may be gradOut. */
    public Options out(Tensor out) {
      return fields.out(out);
    }

    /** Gives a tensor that receives the gradient of the residual, which without dropout equals that of x. */
    public Options gradResidual(Tensor gradResidual) {
      return fields.set("grad_residual", gradResidual);
    }

    /** Gives a tensor that receives the gradient of the scale. */
    public Options gradScale(Tensor gradScale) {
      return fields.set("grad_scale", gradScale);
    }

    /** Gives a tensor that receives the gradient of the bias. */
    public Options gradBias(Tensor gradBias) {
      return fields.set("grad_bias", gradBias);
    }

    /** Gives a tensor that receives the gradient of xBias. */
    public Options gradXBias(Tensor gradXBias) {
      return fields.set("grad_x_bias", gradXBias);
    }
  }

  /**
   * Returns the gradient of x in {@link Norm#layer}. z is what was normalised: the forward call's sum, or its x if the
   * two are equal.
   */
  public static Tensor layer(Stream stream, Tensor gradOut, Tensor z, Tensor mean, Tensor variance, Options options) {
    return backward(stream, false, gradOut, z, mean, variance, options);
  }

  /** Is {@link #layer} for {@link Norm#rms}. */
  public static Tensor rms(Stream stream, Tensor gradOut, Tensor z, Tensor variance, Options options) {
    return backward(stream, true, gradOut, z, null, variance, options);
  }

  private static Tensor backward(
      Stream stream, boolean isRms, Tensor gradOut, Tensor z, Tensor mean, Tensor variance, Options options) {
    return new Operation("norm_backward", options.fields)
        .set("grad_out", gradOut)
        .set("x", z)
        .set("mean", mean)
        .set("variance", variance)
        .set("kind", Norm.kind(isRms))
        .run(stream, "grad_x");
  }
}
