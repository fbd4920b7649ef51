package serrate;

import java.util.Arrays;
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
    Tensor scale;
    Tensor bias;
    double epsilon;
    Tensor out;
    Tensor sum;
    Tensor mean;
    Tensor variance;
    Tensor outScale;

    ForwardOptions() {}

    /** Gives the parameter that multiplies each normalised row. */
    public final T scale(Tensor scale) {
      this.scale = scale;
      return self();
    }

    /** Gives the parameter that is added last. */
    public final T bias(Tensor bias) {
      this.bias = bias;
      return self();
    }

    /** Sets what is added to the variance; by default 1e-5, or 1e-6 for RMSNorm. */
    public final T epsilon(double epsilon) {
      this.epsilon = Call.explicit(epsilon);
      return self();
    }

    /** Gives the tensor that receives the result, in place of a new one. It may be x. */
    public final T out(Tensor out) {
      this.out = out;
      return self();
    }

    /** Gives a tensor that receives z. It may be the residual. */
    public final T sum(Tensor sum) {
      this.sum = sum;
      return self();
    }

    /** Gives a tensor of the statistics type, shaped like the axes before the row, that receives the means. */
    public final T mean(Tensor mean) {
      this.mean = mean;
      return self();
    }

    /** Gives a tensor like that of the means, which receives the biased variances. */
    public final T variance(Tensor variance) {
      this.variance = variance;
      return self();
    }

    /** Makes the result int8, and gives a float32 tensor that receives the scale of each row. */
    public final T outScale(Tensor outScale) {
      this.outScale = outScale;
      return self();
    }

    DType outputType(Tensor input) {
      return outScale == null ? input.dtype() : DType.INT8;
    }

    @SuppressWarnings("unchecked")
    private T self() {
      return (T) this;
    }
  }

  /** The options of {@link Norm#layer} and {@link Norm#rms}, where z = residual + dropout(x + xBias). */
  public static final class Options extends ForwardOptions<Options> {
    private Tensor residual;
    private Tensor xBias;
    private Dropout dropout;
    private int normRank;

    /** Selects every default. */
    public Options() {}

    /** Gives a tensor of x's shape and type. */
    public Options residual(Tensor residual) {
      this.residual = residual;
      return this;
    }

    /** Gives a parameter that is added to x first. */
    public Options xBias(Tensor xBias) {
      this.xBias = xBias;
      return this;
    }

    /** Applies dropout before the residual is added. */
    public Options dropout(Dropout dropout) {
      this.dropout = dropout;
      return this;
    }

    /** Sets how many of the last axes are normalised together; by default, one. */
    public Options normRank(int normRank) {
      this.normRank = normRank;
      return this;
    }
  }

  /** The options of {@link Norm#embedding}. */
  public static final class EmbeddingOptions extends ForwardOptions<EmbeddingOptions> {
    private boolean rms;
    private Tensor status;

    /** Selects every default. */
    public EmbeddingOptions() {}

    /** Selects RMSNorm in place of LayerNorm. */
    public EmbeddingOptions rms(boolean rms) {
      this.rms = rms;
      return this;
    }

    /** See {@link CallOptions#status(Tensor)}. */
    public EmbeddingOptions status(Tensor status) {
      this.status = status;
      return this;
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
    Lookup[] all = new Lookup[MOST_LOOKUPS];
    Arrays.setAll(all, i -> i < lookups.size() ? lookups.get(i) : new Lookup(null, null));
    try (var call = new Call(stream); var args = new SerrateEmbeddingNormArgs()) {
      Tensor out = call.output(options.out, options.outputType(all[0].table), shapeOfSum(lookups));
      args.setIds0(call.use(all[0].ids));
      args.setTable0(call.use(all[0].table));
      args.setIds1(call.use(all[1].ids));
      args.setTable1(call.use(all[1].table));
      args.setIds2(call.use(all[2].ids));
      args.setTable2(call.use(all[2].table));
      args.setIds3(call.use(all[3].ids));
      args.setTable3(call.use(all[3].table));
      args.setOut(call.use(out));
      args.setScale(call.use(options.scale));
      args.setBias(call.use(options.bias));
      args.setSum(call.use(options.sum));
      args.setMean(call.use(options.mean));
      args.setVariance(call.use(options.variance));
      args.setOutScale(call.use(options.outScale));
      args.setEpsilon(options.epsilon);
      args.setStatus(call.use(options.status));
      args.setKind(kind(options.rms));
      call.run(Native::serrateEmbeddingNormWorkspaceSize, Native::serrateEmbeddingNorm, args);
      return out;
    }
  }

  // The library names the ids that do not fit this shape.
  private static long[] shapeOfSum(List<Lookup> lookups) {
    int rank = lookups.stream().mapToInt(lookup -> lookup.ids.rank()).max().orElse(0);
    long[] shape = new long[rank + 1];
    Arrays.fill(shape, 1);
    for (Lookup lookup : lookups) {
      for (int axis = -lookup.ids.rank(); axis < 0; axis++) {
        if (shape[rank + axis] == 1) {
          shape[rank + axis] = lookup.ids.size(axis);
        }
      }
    }
    shape[rank] = lookups.get(0).table.sizeOrZero(-1);
    return shape;
  }

  private static Tensor forward(Stream stream, boolean isRms, Tensor x, Options options) {
    try (var call = new Call(stream); var args = new SerrateNormArgs()) {
      Tensor out = call.output(options.out, options.outputType(x), x.shape());
      args.setX(call.use(x));
      args.setOut(call.use(out));
      args.setResidual(call.use(options.residual));
      args.setXBias(call.use(options.xBias));
      args.setScale(call.use(options.scale));
      args.setBias(call.use(options.bias));
      args.setSum(call.use(options.sum));
      args.setMean(call.use(options.mean));
      args.setVariance(call.use(options.variance));
      args.setOutScale(call.use(options.outScale));
      args.setEpsilon(options.epsilon);
      args.setKind(kind(isRms));
      args.setNormRank(options.normRank);
      Dropout.describe(call, args, options.dropout);
      call.run(Native::serrateNormWorkspaceSize, Native::serrateNorm, args);
      return out;
    }
  }

  static int kind(boolean isRms) {
    return isRms ? Native.SERRATE_NORM_RMS : Native.SERRATE_NORM_LAYER;
  }
}
