package serrate;

/** Makes offsets, and pads, packs, adds, multiplies, selects, joins and splits the rows of {@link Jagged} tensors. */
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

  /** What y of {@link #add} and {@link #multiply} holds, if it is neither padded nor like x. */
  public enum Broadcast {
    /** [batch, ...]: one row for all the rows of a segment. */
    PER_SEGMENT(Native.SERRATE_BROADCAST_PER_SEGMENT),
    /** [rows] or [rows, 1]: one value for all the elements of a row. */
    PER_ROW(Native.SERRATE_BROADCAST_PER_ROW);

    final int value;

    Broadcast(int value) {
      this.value = value;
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

    /** Makes y broadcast. The result is then jagged, and is not y. */
    public ElementwiseOptions broadcast(Broadcast broadcast) {
      return fields.set("broadcast", broadcast.value);
    }
  }

  /** The options of {@link #concat}. */
  public static final class ConcatOptions extends CallOptions<ConcatOptions> {
    private Long total;

    /** Selects every default. */
    public ConcatOptions() {}

    /** Sets the result's rows; by default, as many as x and y have together. */
    public ConcatOptions total(long total) {
      this.total = total;
      return this;
    }

    /** Gives the tensor that receives the offsets, in place of a new one. */
    public ConcatOptions outOffsets(Tensor outOffsets) {
      return fields.set("out_offsets", outOffsets);
    }
  }

  /** The options of {@link #split}. */
  public static final class SplitOptions {
    final Fields<SplitOptions> fields = new Fields<>(this);

    /** Selects every default. */
    public SplitOptions() {}

    /** Gives the tensor that receives the first part, in place of a new one. */
    public SplitOptions x(Tensor x) {
      return fields.set("x", x);
    }

    /** Gives the tensor that receives the second part, in place of a new one. */
    public SplitOptions y(Tensor y) {
      return fields.set("y", y);
    }

    /** Gives a tensor that receives the fault; see {@link CallOptions#status(Tensor)}. */
    public SplitOptions status(Tensor status) {
      return fields.set("status", status);
    }
  }

  /**
   * What {@link #concat} made.
   *
   * @param values the rows
   * @param offsets their offsets
   */
  public record Joined(Tensor values, Tensor offsets) implements AutoCloseable {
    /** Closes both tensors. */
    @Override
    public void close() {
      values.close();
      offsets.close();
    }
  }

  /**
   * What {@link #split} made.
   *
   * @param x the first rows of each segment
   * @param y the others
   */
  public record Parts(Tensor x, Tensor y) implements AutoCloseable {
    /** Closes both tensors. */
    @Override
    public void close() {
      x.close();
      y.close();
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

  /**
   * Puts each segment of y after that of x. The result's offsets are xOffsets + yOffsets. This and {@link #split} are
   * each other's gradients.
   */
  public static Joined concat(
      Stream stream, Tensor x, Tensor xOffsets, Tensor y, Tensor yOffsets, ConcatOptions options) {
    var operation = new Operation("jagged_concat", options.fields).set("x", x).set("y", y);
    operation.set("x_offsets", xOffsets).set("y_offsets", yOffsets);
    if (options.total != null) {
      operation.openSize(options.total);
    }
    Tensor[] results = operation.output("out", options.fields.out).outputs("out_offsets").run(stream);
    return new Joined(results[0], results[1]);
  }

  /**
   * Undoes {@link #concat}. Each total is the rows of its part, at least the last offset. If it is 0 and the options
   * give no tensor for that part, the call waits to read that.
   */
  public static Parts split(
      Stream stream, Tensor values, Tensor xOffsets, Tensor yOffsets, long xTotal, long yTotal, SplitOptions options) {
    var operation = new Operation("jagged_split", options.fields).set("values", values);
    operation.set("x_offsets", xOffsets).set("y_offsets", yOffsets);
    operation.openSize("x", JaggedSizes.rows(xTotal, (Tensor) options.fields.values.get("x"), xOffsets));
    operation.openSize("y", JaggedSizes.rows(yTotal, (Tensor) options.fields.values.get("y"), yOffsets));
    Tensor[] results = operation.outputs("x", "y").run(stream);
    return new Parts(results[0], results[1]);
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
