package serrate;

import java.util.Map;

/** A dropout mask, which depends on these values and each element's position alone, and not on the device. */
public final class Dropout {
  final Fields<Dropout> fields = new Fields<>(this);

  /** Drops with probability {@code rate}. Give each call that shares a seed an offset of its own. */
  public Dropout(double rate, long seed, long offset) {
    fields.setAll(Map.of("dropout_rate", rate, "dropout_seed", seed, "dropout_offset", offset));
  }

  /** Gives two int64 that are added to the seed and the offset when the work runs, as in each replay of a graph. */
  public Dropout state(Tensor state) {
    return fields.set("dropout_state", state);
  }

  /** Multiplies by 1 - rate in inference, in place of dividing by it in training. */
  public Dropout downscaleInInference(boolean downscale) {
    int mode = downscale ? Native.SERRATE_DROPOUT_DOWNSCALE_IN_INFERENCE : Native.SERRATE_DROPOUT_UPSCALE_IN_TRAINING;
    return fields.set("dropout_mode", mode);
  }

  /** Drops nothing. */
  public Dropout inference(boolean inference) {
    return fields.set("dropout_inference", inference);
  }
}
