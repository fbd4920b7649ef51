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
    /** Selects every default. */
    public PaddingOptions() {}

    /** Gives a [batch, positions] mask. Row i of a segment then stands at the i-th position that is not 0. */
    public PaddingOptions mask(Tensor mask) {
      return fields.set("mask", mask);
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
    /** Selects every default. */
    public SelectOptions() {}

    /** Gives the segments to take, repeats allowed. */
    public SelectOptions indices(Tensor indices) {
      return fields.set("indices", indices);
    }

    /** Gives the first row taken of each, from 0 to its length. */
    public SelectOptions starts(Tensor starts) {
      return fields.set("starts", starts);
    }

    /** Limits the rows taken from each start. */
    public SelectOptions maxLength(long maxLength) {
      return fields.set("max_length", JaggedSizes.limit(maxLength));
    }

    /** Gives the tensor that receives the offsets from {@link #select}, in place of a new one. */
    public SelectOptions outOffsets(Tensor outOffsets) {
      return fields.set("out_offsets", outOffsets);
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
    return new Operation("lengths_to_offsets", options.fields).set("lengths", lengths).run(stream, "offsets");
  }

  /**
   * Gives the offsets of the positions that a [batch, positions] mask keeps. They are int32, unless the mask has 2^31
   * elements or more.
   */
  public static Tensor maskToOffsets(Stream stream, Tensor mask, Options options) {
    return new Operation("mask_to_offsets", options.fields).set("mask", mask).run(stream, "offsets");
  }

  /** Pads or cuts each segment: [rows, ...] of any type gives [batch, positions, ...]. */
  public static Tensor toPadded(
      Stream stream, Tensor values, Tensor offsets, long positions, double paddingValue, PaddingOptions options) {
    return new Operation("jagged_to_padded", options.fields)
        .set("values", values)
        .set("offsets", offsets)
        .set("padding_value", paddingValue)
        .openSize(positions)
        .run(stream, "out");
  }

  /**
   * Packs [batch, positions, ...] into [total, ...]. total is at least the last offset. If it is 0 and there is no out,
   * the call waits to read that. This and {@link #toPadded} are each other's gradients.
   */
  public static Tensor fromPadded(Stream stream, Tensor padded, Tensor offsets, long total, PaddingOptions options) {
    return new Operation("padded_to_jagged", options.fields)
        .set("padded", padded)
        .set("offsets", offsets)
        .openSize(JaggedSizes.rows(total, options.fields.out, offsets))
        .run(stream, "out");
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
    try (var call = new Call(stream)) {
      var operation = new Operation("jagged_select", options.fields).set("values", values).set("offsets", offsets);
      operation.outputs("out_offsets");
      Tensor counted = null;
      if (total == 0 && options.fields.out == null) {
        counted = operation.enqueue(call)[0];
        if (options.fields.values.get("status") instanceof Tensor status) {
          status.checkStatus(); // After a fault the count means nothing.
        }
      }
      operation.output("out", options.fields.out).openSize(JaggedSizes.rows(total, options.fields.out, counted));
      Tensor[] results = operation.enqueue(call);
      call.keepOutputs();
      return new Selected(results[1], results[0]);
    }
  }

  /**
   * Computes the gradient of {@link #select}, which adds up repeats. total is the rows of its values. If it is 0 and
   * there is no out, the call waits to read the last offset.
   */
  public static Tensor selectBackward(
      Stream stream, Tensor gradOut, Tensor offsets, Tensor outOffsets, long total, SelectOptions options) {
    return new Operation("jagged_select_backward", options.fields)
        .set("grad_out", gradOut)
        .set("offsets", offsets)
        .set("out_offsets", outOffsets)
        .without("max_length")
        .openSize(JaggedSizes.rows(total, options.fields.out, offsets))
        .run(stream, "grad_values");
  }

  private static Tensor elementwise(
      Stream stream, int operation, Tensor x, Tensor offsets, Tensor y, ElementwiseOptions options) {
    var call = new Operation("jagged_elementwise", options.fields)
                   .set("x", x)
                   .set("y", y)
                   .set("offsets", offsets)
                   .set("operation", operation);
    return (options.positions == null ? call : call.openSize(options.positions)).run(stream, "out");
  }
}
