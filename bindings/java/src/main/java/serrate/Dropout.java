package serrate;

/** A dropout mask, which depends on these values and each element's position alone, and not on the device. */
public final class Dropout {
  /** The generated structs that have dropout's fields. See typemaps.i. */
  interface Fields {
    void setDropoutState(long[] state);

    void setDropoutRate(double rate);

    void setDropoutSeed(long seed);

    void setDropoutOffset(long offset);

    void setDropoutMode(int mode);

    void setDropoutInference(int inference);
  }

  private final double rate;
  private final long seed;
  private final long offset;
  private Tensor state;
  private int mode = Native.SERRATE_DROPOUT_UPSCALE_IN_TRAINING;
  private boolean inference;

  /** Drops with probability {@code rate}. Give each call that shares a seed an offset of its own. */
  public Dropout(double rate, long seed, long offset) {
    this.rate = rate;
    this.seed = seed;
    this.offset = offset;
  }

  static void describe(Call call, Fields args, Dropout dropout) {
    if (dropout != null) {
      args.setDropoutState(call.use(dropout.state));
      args.setDropoutRate(dropout.rate);
      args.setDropoutSeed(dropout.seed);
      args.setDropoutOffset(dropout.offset);
      args.setDropoutMode(dropout.mode);
      args.setDropoutInference(Call.flag(dropout.inference));
    }
  }

  /** Gives two int64 that are added to the seed and the offset when the work runs, as in each replay of a graph. */
  public Dropout state(Tensor state) {
    this.state = state;
    return this;
  }

  /** Multiplies by 1 - rate in inference, in place of dividing by it in training. */
  public Dropout downscaleInInference(boolean downscale) {
    mode = downscale ? Native.SERRATE_DROPOUT_DOWNSCALE_IN_INFERENCE : Native.SERRATE_DROPOUT_UPSCALE_IN_TRAINING;
    return this;
  }

  /** Drops nothing. */
  public Dropout inference(boolean inference) {
    this.inference = inference;
    return this;
  }
}
