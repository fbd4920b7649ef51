package serrate;

/** A dropout mask, which depends on these values and each element's position alone, and not on the device. */
public final class Dropout {
  static final Dropout NONE = new Dropout(0, 0, 0);

  final double rate;
  final long seed;
  final long offset;
  Tensor state;
  int mode = Native.SERRATE_DROPOUT_UPSCALE_IN_TRAINING;
  boolean inference;

  /** Drops with probability {@code rate}. Give each call that shares a seed an offset of its own. */
  public Dropout(double rate, long seed, long offset) {
    this.rate = rate;
    this.seed = seed;
    this.offset = offset;
  }

  static Dropout orNone(Dropout dropout) {
    return dropout == null ? NONE : dropout;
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
