package serrate;

/** Makes offsets, and moves the rows of {@link Jagged} tensors: padding, packing, adding, multiplying and selecting. */
public final class JaggedRows {
  private JaggedRows() {}

  /** The options of the operations that have none of their own. */
  public static final class Options extends CallOptions<Options> {
    /** Selects every default. */
    public Options() {}
  }

  /** The options of {@link #toPadded} and {@link #fromPadded}. */
  public static final class PaddingOptions extends CallOptions<PaddingOptions> {
    private Tensor mask;

    /** Selects every default. */
    public PaddingOptions() {}

    /** Gives a [batch, positions] mask. Row i of a segment then stands at the i-th position that is not 0. */
    public PaddingOptions mask(Tensor mask) {
      this.mask = mask;
      return this;
    }
  }

  /** The options of {@link #add} and {@link #multiply}. The result may be x or y itself. */
  public static final class ElementwiseOptions extends CallOptions<ElementwiseOptions> {
    private Long positions;

    /** Selects every default. */
    public ElementwiseOptions() {}

    /** Makes the result padded, as [batch, positions, ...], rather than jagged. */
    public ElementwiseOptions positions(long positions) {
      this.positions = positions;
      return this;
    }
  }

  /** The options of {@link #select} and {@link #selectBackward}. By default, every row is taken. */
  public static final class SelectOptions extends CallOptions<SelectOptions> {
    private Tensor indices;
    private Tensor starts;
    private Tensor outOffsets;
    private long maxLength;

    /** Selects every default. */
    public SelectOptions() {}

    /** Gives the segments to take, repeats allowed. */
    public SelectOptions indices(Tensor indices) {
      this.indices = indices;
      return this;
    }

    /** Gives the first row taken of each, from 0 to its length. */
    public SelectOptions starts(Tensor starts) {
      this.starts = starts;
      return this;
    }

    /** Limits the rows taken from each start. */
    public SelectOptions maxLength(long maxLength) {
      this.maxLength = JaggedShapes.limit(maxLength);
      return this;
    }

    /** Gives the tensor that receives the offsets from {@link #select}, in place of a new one. */
    public SelectOptions outOffsets(Tensor outOffsets) {
      this.outOffsets = outOffsets;
      return this;
    }
  }

  /**
   * What {@link #select} took.
   *
   * @param values the rows
   * @param offsets their offsets
   */
  public record Selected(Tensor values, Tensor offsets) implements AutoCloseable {
    /** Closes both tensors. */
    @Override
    public void close() {
      values.close();
      offsets.close();
    }
  }

  /** Gives 0 and the running sums of lengths, which is [batch] or [lists, batch], in its type. */
  public static Tensor lengthsToOffsets(Stream stream, Tensor lengths, Options options) {
    try (var call = new Call(stream); var args = new SerrateLengthsToOffsetsArgs()) {
      Tensor out = call.output(options.out, lengths.dtype(), lengths.shapeWith(-1, lengths.sizeOrZero(-1) + 1));
      args.setLengths(call.use(lengths));
      args.setOffsets(call.use(out));
      args.setStatus(call.use(options.status));
      call.run(Native::serrateLengthsToOffsetsWorkspaceSize, Native::serrateLengthsToOffsets, args);
      return out;
    }
  }

  /**
   * Gives the offsets of the positions that a [batch, positions] mask keeps. They are int32, unless the mask has 2^31
   * elements or more.
   */
  public static Tensor maskToOffsets(Stream stream, Tensor mask, Options options) {
    try (var call = new Call(stream); var args = new SerrateMaskToOffsetsArgs()) {
      DType dtype = mask.elements() > Integer.MAX_VALUE ? DType.INT64 : DType.INT32;
      Tensor out = call.output(options.out, dtype, mask.sizeOrZero(0) + 1);
      args.setMask(call.use(mask));
      args.setOffsets(call.use(out));
      args.setStatus(call.use(options.status));
      call.run(Native::serrateMaskToOffsetsWorkspaceSize, Native::serrateMaskToOffsets, args);
      return out;
    }
  }

  /** Pads or cuts each segment: [rows, ...] of any type gives [batch, positions, ...]. */
  public static Tensor toPadded(
      Stream stream, Tensor values, Tensor offsets, long positions, double paddingValue, PaddingOptions options) {
    try (var call = new Call(stream); var args = new SerrateJaggedToPaddedArgs()) {
      long[] shape = JaggedShapes.rowsLike(values, 1, JaggedShapes.batch(offsets), positions);
      Tensor out = call.output(options.out, values.dtype(), shape);
      args.setValues(call.use(values));
      args.setOffsets(call.use(offsets));
      args.setMask(call.use(options.mask));
      args.setOut(call.use(out));
      args.setStatus(call.use(options.status));
      args.setPaddingValue(paddingValue);
      call.run(Native::serrateJaggedToPaddedWorkspaceSize, Native::serrateJaggedToPadded, args);
      return out;
    }
  }

  /**
   * Packs [batch, positions, ...] into [total, ...]. total is at least the last offset. If it is 0 and there is no out,
   * the call waits to read that. This and {@link #toPadded} are each other's gradients.
   */
  public static Tensor fromPadded(Stream stream, Tensor padded, Tensor offsets, long total, PaddingOptions options) {
    try (var call = new Call(stream); var args = new SerratePaddedToJaggedArgs()) {
      Tensor out = jaggedOutput(call, options.out, padded, 2, total, offsets);
      args.setPadded(call.use(padded));
      args.setOffsets(call.use(offsets));
      args.setMask(call.use(options.mask));
      args.setOut(call.use(out));
      args.setStatus(call.use(options.status));
      call.run(Native::serratePaddedToJaggedWorkspaceSize, Native::serratePaddedToJagged, args);
      return out;
    }
  }

  /** Adds x [rows, ...] and y, which is [batch, positions, ...] or like x. Where one has no row, the other is kept. */
  public static Tensor add(Stream stream, Tensor x, Tensor offsets, Tensor y, ElementwiseOptions options) {
    return elementwise(stream, Native.SERRATE_ELEMENTWISE_ADD, x, offsets, y, options);
  }

  /** Multiplies, with the shapes of {@link #add}. Where one operand has no row, the result is zero. */
  public static Tensor multiply(Stream stream, Tensor x, Tensor offsets, Tensor y, ElementwiseOptions options) {
    return elementwise(stream, Native.SERRATE_ELEMENTWISE_MULTIPLY, x, offsets, y, options);
  }

  /**
   * Selects and slices segments. total is the result's rows, at least as many as are taken. If it is 0 and there is no
   * out, the call waits to count them.
   */
  public static Selected select(Stream stream, Tensor values, Tensor offsets, long total, SelectOptions options) {
    try (var call = new Call(stream); var args = new SerrateJaggedSelectArgs()) {
      long selected = options.indices == null ? JaggedShapes.batch(offsets) : options.indices.sizeOrZero(0);
      Tensor outOffsets = call.output(options.outOffsets, offsets.dtype(), selected + 1);
      args.setValues(call.use(values));
      args.setOffsets(call.use(offsets));
      args.setIndices(call.use(options.indices));
      args.setStarts(call.use(options.starts));
      args.setOutOffsets(call.use(outOffsets));
      args.setMaxLength(options.maxLength);
      args.setStatus(call.use(options.status));
      if (total == 0 && options.out == null) {
        call.enqueue(Native::serrateJaggedSelectWorkspaceSize, Native::serrateJaggedSelect, args);
        if (options.status != null) {
          options.status.checkStatus(); // After a fault the count means nothing.
        }
      }
      Tensor out = jaggedOutput(call, options.out, values, 1, total, outOffsets);
      args.setOut(call.use(out));
      call.run(Native::serrateJaggedSelectWorkspaceSize, Native::serrateJaggedSelect, args);
      return new Selected(out, outOffsets);
    }
  }

  /**
   * Computes the gradient of {@link #select}, which adds up repeats. total is the rows of its values. If it is 0 and
   * there is no out, the call waits to read the last offset.
   */
  public static Tensor selectBackward(
      Stream stream, Tensor gradOut, Tensor offsets, Tensor outOffsets, long total, SelectOptions options) {
    try (var call = new Call(stream); var args = new SerrateJaggedSelectBackwardArgs()) {
      Tensor out = jaggedOutput(call, options.out, gradOut, 1, total, offsets);
      args.setGradOut(call.use(gradOut));
      args.setOffsets(call.use(offsets));
      args.setIndices(call.use(options.indices));
      args.setStarts(call.use(options.starts));
      args.setOutOffsets(call.use(outOffsets));
      args.setGradValues(call.use(out));
      args.setStatus(call.use(options.status));
      call.run(Native::serrateJaggedSelectBackwardWorkspaceSize, Native::serrateJaggedSelectBackward, args);
      return out;
    }
  }

  private static Tensor elementwise(
      Stream stream, int operation, Tensor x, Tensor offsets, Tensor y, ElementwiseOptions options) {
    try (var call = new Call(stream); var args = new SerrateJaggedElementwiseArgs()) {
      long[] shape = options.positions == null
          ? x.shape()
          : JaggedShapes.rowsLike(x, 1, JaggedShapes.batch(offsets), options.positions);
      Tensor out = call.output(options.out, x.dtype(), shape);
      args.setX(call.use(x));
      args.setY(call.use(y));
      args.setOffsets(call.use(offsets));
      args.setOut(call.use(out));
      args.setStatus(call.use(options.status));
      args.setOperation(operation);
      call.run(Native::serrateJaggedElementwiseWorkspaceSize, Native::serrateJaggedElementwise, args);
      return out;
    }
  }

  // The given tensor, or a new one with the rows of `like`. Their count is total or else the last offset.
  private static Tensor jaggedOutput(Call call, Tensor given, Tensor like, int axes, long total, Tensor offsets) {
    long rows = total == 0 && given == null ? JaggedShapes.lastOffset(offsets) : total;
    return call.output(given, like.dtype(), JaggedShapes.rowsLike(like, axes, rows));
  }
}
