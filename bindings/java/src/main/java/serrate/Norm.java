package serrate;

import java.util.List;

/**
 * LayerNorm and RMSNorm. The statistics type is float64 for float64 input, and otherwise float32. A parameter has the
 * shape of the normalised axes, or is flat, and has the input's type or the statistics type.
 */
public final class Norm {
  private static final int MOST_LOOKUPS = 4;

  private Norm() {}

  /**
   * Picks a row of a table for each id.
   *
   * @param ids int32 or int64
   * @param table [entries, width]
   */
  public record Lookup(Tensor ids, Tensor table) {}

  /**
   * The options of every norm of rows z.
   *
   * @param <T> the class that each setter returns
   */
  public abstract static class ForwardOptions<T extends ForwardOptions<T>> {
    final Fields<T> fields = new Fields<>(this);

    ForwardOptions() {}

    /** Gives the parameter that multiplies each normalised row. */
    public final T scale(Tensor scale) {
      return fields.set("scale", scale);
    }

    /** Gives the parameter that is added last. */
    public final T bias(Tensor bias) {
      return fields.set("bias", bias);
    }

    /** Sets what is added to the variance; by default 1e-5, or 1e-6 for RMSNorm. */
    public final T epsilon(double epsilon) {
      return fields.set("epsilon", Call.explicit(epsilon));
    }

    /** Gives the tensor that receives the result, in place of a new one. It may be x. */
    public final T out(Tensor out) {
      return fields.out(out);
    }

    /** Gives a tensor that receives z. It may be the residual. */
    public final T sum(Tensor sum) {
      return fields.set("sum", sum);
    }

    /** Gives a tensor of the statistics type, shaped like the axes before the row, that receives the means. */
    public final T mean(Tensor mean) {
      return fields.set("mean", mean);
    }

    /** Gives a tensor like that of the means, which receives the biased variances. */
    public final T variance(Tensor variance) {
      return fields.set("variance", variance);
    }

    /** Makes the result int8, and gives a float32 tensor that receives the scale of each row. */
    public final T outScale(Tensor outScale) {
      return fields.set("out_scale", outScale);
    }
  }

  /** The options of {@link Norm#layer} and {@link Norm#rms}, where z = residual + dropout(x + xBias). */
  public static final class Options extends ForwardOptions<Options> {
    /** Selects every default. */
    public Options() {}

    /** Gives a tensor of x's shape and type. */
    public Options residual(Tensor residual) {
      return fields.set("residual", residual);
    }

    /** Gives a parameter that is added to x first. */
    public Options xBias(Tensor xBias) {
      return fields.set("x_bias", xBias);
    }

    /** Applies dropout before the residual is added. */
    public Options dropout(Dropout dropout) {
      return fields.set("dropout", dropout);
    }

    /** Sets how many of the last axes are normalised together; by default, one. */
    public Options normRank(int normRank) {
      return fields.set("norm_rank", normRank);
    }
  }

  /** The options of {@link Norm#embedding}. */
  public static final class EmbeddingOptions extends ForwardOptions<EmbeddingOptions> {
    /** Selects every default. */
    public EmbeddingOptions() {}

    /** Selects RMSNorm in place of LayerNorm. */
    public EmbeddingOptions rms(boolean rms) {
      return fields.set("kind", kind(rms));
    }

    /** See {@link CallOptions#status(Tensor)}. */
    public EmbeddingOptions status(Tensor status) {
      return fields.set("status", status);
    }
  }

  /** Computes (z - mean) / sqrt(variance + epsilon) * scale + bias for each row. */
  public static Tensor layer(Stream stream, Tensor x, Options options) {
    return forward(stream, false, x, options);
  }

  /** Is {@link #layer} with the mean taken to be zero. */
  public static Tensor rms(Stream stream, Tensor x, Options options) {
    return forward(stream, true, x, options);
  }

  /**
   * Sums one to four look-ups and normalises each sum. An id outside its table is a fault.
   *
   * @return [..., width], where the leading axes are those to which all the ids broadcast
   */
  public static Tensor embedding(Stream stream, List<Lookup> lookups, EmbeddingOptions options) {
    if (lookups.isEmpty() || lookups.size() > MOST_LOOKUPS) {
      throw SerrateException.invalid("there are %d look-ups; there must be 1 to %d", lookups.size(), MOST_LOOKUPS);
    }
    var operation = new Operation("embedding_norm", options.fields);
    for (int i = 0; i < lookups.size(); i++) {
      operation.set("ids_" + i, lookups.get(i).ids).set("table_" + i, lookups.get(i).table);
    }
    return operation.run(stream, "out");
  }

  private static Tensor forward(Stream stream, boolean isRms, Tensor x, Options options) {
    return new Operation("norm", options.fields).set("x", x).set("kind", kind(isRms)).run(stream, "out");
  }

  static int kind(boolean isRms) {
    return isRms ? Native.SERRATE_NORM_RMS : Native.SERRATE_NORM_LAYER;
  }
}
