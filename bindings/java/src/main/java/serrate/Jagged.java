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
    private long maxLength;

    /** Selects every default. */
    public Options() {}

    /** Uses only so many rows of each segment, and zeroes a jagged result's other rows. */
    public Options maxLength(long maxLength) {
      this.maxLength = JaggedShapes.limit(maxLength);
      return this;
    }
  }

  /** Computes X^T Y for each segment: x [rows, m] and y [rows, n] give [batch, m, n]. */
  public static Tensor jaggedJaggedBmm(Stream stream, Tensor x, Tensor y, Tensor offsets, Options options) {
    try (var call = new Call(stream); var args = new SerrateJaggedJaggedBmmArgs()) {
      Tensor out = call.output(options.out, x.dtype(), JaggedShapes.batch(offsets), x.sizeOrZero(1), y.sizeOrZero(1));
      args.setX(call.use(x));
      args.setY(call.use(y));
      args.setOffsets(call.use(offsets));
      args.setOut(call.use(out));
      args.setStatus(call.use(options.status));
      args.setMaxLength(options.maxLength);
      call.run(Native::serrateJaggedJaggedBmmWorkspaceSize, Native::serrateJaggedJaggedBmm, args);
      return out;
    }
  }

  /**
   * Computes X y[b] + bias for each segment b: x [rows, k] and y [batch, k, n] give [rows, n]. y may be a transposed
   * view. bias is null, [n] or [batch, n]. This and {@link #jaggedJaggedBmm} are each other's gradients.
   */
  public static Tensor jaggedDenseBmm(Stream stream, Tensor x, Tensor offsets, Tensor y, Tensor bias, Options options) {
    try (var call = new Call(stream); var args = new SerrateJaggedDenseBmmArgs()) {
      Tensor out = call.output(options.out, x.dtype(), x.sizeOrZero(0), y.sizeOrZero(2));
      args.setX(call.use(x));
      args.setY(call.use(y));
      args.setBias(call.use(bias));
      args.setOffsets(call.use(offsets));
      args.setOut(call.use(out));
      args.setStatus(call.use(options.status));
      args.setMaxLength(options.maxLength);
      call.run(Native::serrateJaggedDenseBmmWorkspaceSize, Native::serrateJaggedDenseBmm, args);
      return out;
    }
  }

  /**
   * Computes X Y^T for each segment: x and y [rows, k] give row-major L x L blocks, end to end. total is the result's
   * length, at least the sum of L^2. If it is 0 and there is no out, the call waits to read the offsets.
   */
  public static Tensor pairwiseBmm(Stream stream, Tensor x, Tensor y, Tensor offsets, long total, Options options) {
    try (var call = new Call(stream); var args = new SerrateJaggedPairwiseBmmArgs()) {
      long elements = total == 0 && options.out == null ? JaggedShapes.blockElements(offsets, x.sizeOrZero(0)) : total;
      Tensor out = call.output(options.out, x.dtype(), elements);
      args.setX(call.use(x));
      args.setY(call.use(y));
      args.setOffsets(call.use(offsets));
      args.setOut(call.use(out));
      args.setStatus(call.use(options.status));
      args.setMaxLength(options.maxLength);
      call.run(Native::serrateJaggedPairwiseBmmWorkspaceSize, Native::serrateJaggedPairwiseBmm, args);
      return out;
    }
  }

  /**
   * Computes A Y for each segment, or A^T Y with transpose. A is its L x L block of blocks, and y is [rows, n]. This
   * and {@link #pairwiseBmm} are each other's gradients.
   */
  public static Tensor squareJaggedBmm(
      Stream stream, Tensor blocks, Tensor y, Tensor offsets, boolean transpose, Options options) {
    try (var call = new Call(stream); var args = new SerrateSquareJaggedBmmArgs()) {
      Tensor out = call.output(options.out, y.dtype(), y.shape());
      args.setBlocks(call.use(blocks));
      args.setY(call.use(y));
      args.setOffsets(call.use(offsets));
      args.setOut(call.use(out));
      args.setStatus(call.use(options.status));
      args.setMaxLength(options.maxLength);
      args.setTranspose(Call.flag(transpose));
      call.run(Native::serrateSquareJaggedBmmWorkspaceSize, Native::serrateSquareJaggedBmm, args);
      return out;
    }
  }

  /** Takes the softmax down the rows of each segment, for each column. The result may be values itself. */
  public static Tensor softmax(Stream stream, Tensor values, Tensor offsets, Options options) {
    try (var call = new Call(stream); var args = new SerrateJaggedSoftmaxArgs()) {
      Tensor out = call.output(options.out, values.dtype(), values.shape());
      args.setValues(call.use(values));
      args.setOffsets(call.use(offsets));
      args.setOut(call.use(out));
      args.setStatus(call.use(options.status));
      args.setMaxLength(options.maxLength);
      call.run(Native::serrateJaggedSoftmaxWorkspaceSize, Native::serrateJaggedSoftmax, args);
      return out;
    }
  }

  /** Computes the gradient of {@link #softmax}, whose result was softmax. */
  public static Tensor softmaxBackward(Stream stream, Tensor gradOut, Tensor softmax, Tensor offsets, Options options) {
    try (var call = new Call(stream); var args = new SerrateJaggedSoftmaxBackwardArgs()) {
      Tensor out = call.output(options.out, gradOut.dtype(), gradOut.shape());
      args.setGradOut(call.use(gradOut));
      args.setOut(call.use(softmax));
      args.setOffsets(call.use(offsets));
      args.setGradValues(call.use(out));
      args.setStatus(call.use(options.status));
      args.setMaxLength(options.maxLength);
      call.run(Native::serrateJaggedSoftmaxBackwardWorkspaceSize, Native::serrateJaggedSoftmaxBackward, args);
      return out;
    }
  }

  /** Combines the rows of each segment: [rows, ...] gives [batch, ...]. An empty segment gives zeros. */
  public static Tensor reduce(Stream stream, Tensor values, Tensor offsets, Reduction reduction, Options options) {
    try (var call = new Call(stream); var args = new SerrateJaggedReduceArgs()) {
      Tensor out =
          call.output(options.out, values.dtype(), JaggedShapes.rowsLike(values, 1, JaggedShapes.batch(offsets)));
      args.setValues(call.use(values));
      args.setOffsets(call.use(offsets));
      args.setOut(call.use(out));
      args.setStatus(call.use(options.status));
      args.setMaxLength(options.maxLength);
      args.setReduction(reduction.value);
      call.run(Native::serrateJaggedReduceWorkspaceSize, Native::serrateJaggedReduce, args);
      return out;
    }
  }

  /**
   * Computes the gradient of {@link #reduce}. Rows that tie for a maximum share it evenly. A sum or a mean uses only
   * the shape of values.
   */
  public static Tensor reduceBackward(
      Stream stream, Tensor gradOut, Tensor values, Tensor offsets, Reduction reduction, Options options) {
    try (var call = new Call(stream); var args = new SerrateJaggedReduceBackwardArgs()) {
      Tensor out = call.output(options.out, values.dtype(), values.shape());
      args.setGradOut(call.use(gradOut));
      args.setValues(call.use(values));
      args.setOffsets(call.use(offsets));
      args.setGradValues(call.use(out));
      args.setStatus(call.use(options.status));
      args.setMaxLength(options.maxLength);
      args.setReduction(reduction.value);
      call.run(Native::serrateJaggedReduceBackwardWorkspaceSize, Native::serrateJaggedReduceBackward, args);
      return out;
    }
  }
}
