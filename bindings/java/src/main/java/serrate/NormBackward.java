package serrate;

/** The gradients of {@link Norm#layer} and {@link Norm#rms}. The parameters' have the same bits on every run. */
public final class NormBackward {
  private NormBackward() {}

  /** The options of both backward passes. */
  public static final class Options {
    private Tensor scale;
    private double epsilon;
    private Dropout dropout;
    private int normRank;
    private Tensor gradSum;
    private Tensor out;
    private Tensor gradResidual;
    private Tensor gradScale;
    private Tensor gradBias;
    private Tensor gradXBias;

    /** Selects every default. */
    public Options() {}

    /** Gives the forward call's scale. */
    public Options scale(Tensor scale) {
      this.scale = scale;
      return this;
    }

    /** Sets the forward call's epsilon. */
    public Options epsilon(double epsilon) {
      this.epsilon = Call.explicit(epsilon);
      return this;
    }

    /** Gives the forward call's dropout. */
    public Options dropout(Dropout dropout) {
      this.dropout = dropout;
      return this;
    }

    /** Sets the forward call's count of normalised axes. */
    public Options normRank(int normRank) {
      this.normRank = normRank;
      return this;
    }

    /** Gives the gradient that reaches z from its other users. */
    public Options gradSum(Tensor gradSum) {
      this.gradSum = gradSum;
      return this;
    }

    /** Gives the tensor that receives the result, in place of a new one. It may be gradOut. */
    public Options out(Tensor out) {
      this.out = out;
      return this;
    }

    /** Gives a tensor that receives the gradient of the residual, which without dropout equals that of x. */
    public Options gradResidual(Tensor gradResidual) {
      this.gradResidual = gradResidual;
      return this;
    }

    /** Gives a tensor that receives the gradient of the scale. */
    public Options gradScale(Tensor gradScale) {
      this.gradScale = gradScale;
      return this;
    }

    /** Gives a tensor that receives the gradient of the bias. */
    public Options gradBias(Tensor gradBias) {
      this.gradBias = gradBias;
      return this;
    }

    /** Gives a tensor that receives the gradient of xBias. */
    public Options gradXBias(Tensor gradXBias) {
      this.gradXBias = gradXBias;
      return this;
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
    try (var call = new Call(stream); var args = new SerrateNormBackwardArgs()) {
      Tensor out = call.output(options.out, z.dtype(), z.shape());
      args.setGradOut(call.use(gradOut));
      args.setX(call.use(z));
      args.setMean(call.use(mean));
      args.setVariance(call.use(variance));
      args.setGradX(call.use(out));
      args.setScale(call.use(options.scale));
      args.setGradSum(call.use(options.gradSum));
      args.setGradResidual(call.use(options.gradResidual));
      args.setGradScale(call.use(options.gradScale));
      args.setGradBias(call.use(options.gradBias));
      args.setGradXBias(call.use(options.gradXBias));
      args.setEpsilon(options.epsilon);
      args.setKind(Norm.kind(isRms));
      args.setNormRank(options.normRank);
      Dropout.describe(call, args, options.dropout);
      call.run(Native::serrateNormBackwardWorkspaceSize, Native::serrateNormBackward, args);
      return out;
    }
  }
}
