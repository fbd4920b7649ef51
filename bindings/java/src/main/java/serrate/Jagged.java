package serrate;

/**
 * Products, softmax and reductions of jagged tensors. {@link JaggedRows} pads, packs and selects them.
 *
 * <p>A jagged tensor is values [rows, ...] with offsets [batch + 1], int32 or int64: segment b has the rows from
 * offsets[b] up to offsets[b + 1]. Rows of a result that belong to no segment are zero.
 */
public final class Jagged {
  private Jagged() {}

  /** How {@link #reduce} combines a segment's rows. */
  public enum Reduction {
    /** The sum. */
    SUM(Native.SERRATE_REDUCE_SUM),
    /** The mean. */
    MEAN(Native.SERRATE_REDUCE_MEAN),
    /** The maximum. NaN is greater than every number. */
    MAX(Native.SERRATE_REDUCE_MAX);

    private final int value;

    Reduction(int value) {
      this.value = value;
    }
  }

  /** The options of this class's operations. */
  public static final class Options extends CallOptions<Options> {
    /** Selects every default. */
    public Options() {}

    /** Uses only so many rows of each segment, and zeroes a jagged result's other rows. */
    public Options maxLength(long maxLength) {
      return fields.set("max_length", JaggedSizes.limit(maxLength));
    }
  }

  /** Computes X^T Y for each segment: x [rows, m] and y [rows, n] give [batch, m, n]. */
  public static Tensor jaggedJaggedBmm(Stream stream, Tensor x, Tensor y, Tensor offsets, Options options) {
    return new Operation("jagged_jagged_bmm", options.fields)
        .set("x", x)
        .set("y", y)
        .set("offsets", offsets)
        .run(stream, "out");
  }

  /**
   * Computes X y[b] + bias for each segment b: x [rows, k] and y [batch, k, n] give [rows, n]. y may be a transposed
   * view. bias is null, [n] or [batch, n]. This and {@link #jaggedJaggedBmm} are each other's gradients.
   */
  public static Tensor jaggedDenseBmm(Stream stream, Tensor x, Tensor offsets, Tensor y, Tensor bias, Options options) {
    return new Operation("jagged_dense_bmm", options.fields)
        .set("x", x)
        .set("y", y)
        .set("bias", bias)
        .set("offsets", offsets)
        .run(stream, "out");
  }

  /**
   * Computes X Y^T for each segment: x and y [rows, k] give row-major L x L blocks, end to end. total is the result's
   * length, at least the sum of L^2. If it is 0 and there is no out, the call waits to read the offsets.
   */
  public static Tensor pairwiseBmm(Stream stream, Tensor x, Tensor y, Tensor offsets, long total, Options options) {
    long elements = total == 0 && options.fields.out == null ? JaggedSizes.blockElements(offsets, x) : total;
    return new Operation("jagged_pairwise_bmm", options.fields)
        .set("x", x)
        .set("y", y)
        .set("offsets", offsets)
        .openSize(elements)
        .run(stream, "out");
  }

  /**
   * Computes A Y for each segment, or A^T Y with transpose. A is its L x L block of blocks, and y is [rows, n]. This
   * and {@link #pairwiseBmm} are each other's gradients.
   */
  public static Tensor squareJaggedBmm(
      Stream stream, Tensor blocks, Tensor y, Tensor offsets, boolean transpose, Options options) {
    return new Operation("square_jagged_bmm", options.fields)
        .set("blocks", blocks)
        .set("y", y)
        .set("offsets", offsets)
        .set("transpose", transpose)
        .run(stream, "out");
  }

  /** Takes the softmax down the rows of each segment, for each column. The result may be values itself. */
  public static Tensor softmax(Stream stream, Tensor values, Tensor offsets, Options options) {
    return new Operation("jagged_softmax", options.fields)
        .set("values", values)
        .set("offsets", offsets)
        .run(stream, "out");
  }

  /** Computes the gradient of {@link #softmax}, whose result was softmax. */
  public static Tensor softmaxBackward(Stream stream, Tensor gradOut, Tensor softmax, Tensor offsets, Options options) {
    return new Operation("jagged_softmax_backward", options.fields)
        .set("grad_out", gradOut)
        .set("out", softmax)
        .set("offsets", offsets)
        .run(stream, "grad_values");
  }

  /** Combines the rows of each segment: [rows, ...] gives [batch, ...]. An empty segment gives zeros. */
  public static Tensor reduce(Stream stream, Tensor values, Tensor offsets, Reduction reduction, Options options) {
    return new Operation("jagged_reduce", options.fields)
        .set("values", values)
        .set("offsets", offsets)
        .set("reduction", reduction.value)
        .run(stream, "out");
  }

  /**
   * Computes the gradient of {@link #reduce}. Rows that tie for a maximum share it evenly. A sum or a mean uses only
   * the shape of values.
   */
  public static Tensor reduceBackward(
      Stream stream, Tensor gradOut, Tensor values, Tensor offsets, Reduction reduction, Options options) {
    return new Operation("jagged_reduce_backward", options.fields)
        .set("grad_out", gradOut)
        .set("values", values)
        .set("offsets", offsets)
        .set("reduction", reduction.value)
        .run(stream, "grad_values");
  }
}
