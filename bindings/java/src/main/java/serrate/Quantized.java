package serrate;

/**
 * An int8 or FP8 tensor with its scales. The rows of a weight are its channels.
 *
 * @param values [..., width]; int8 or FP8, or for {@link #dequantize} the int32 sums of {@link Linear#matmulInt8}
 * @param scale [...] or one element; float32
 */
public record Quantized(Tensor values, Tensor scale) implements AutoCloseable {
  /**
   * Rounds x / scale to int8 within [-127, 127], with ties to even. A row's scale is its largest magnitude / 127, or 1
   * for a row of zeros.
   */
  public static Quantized of(Stream stream, Tensor x) {
    return of(stream, x, null, null);
  }

  /** The same to int8, or to FP8, whose limit is 448. */
  public static Quantized of(Stream stream, Tensor x, DType dtype) {
    var operation = new Operation("quantize").set("x", x).dtype(dtype);
    Tensor[] results = operation.output("out", null).output("scale", null).run(stream);
    return new Quantized(results[0], results[1]);
  }

  /**
   * Quantises like {@link #of(Stream, Tensor)}.
   *
   * @param fixedScale if not null, the scale to use, which the result then holds
   * @param out if not null, receives the values in its own type, in place of a new tensor
   */
  public static Quantized of(Stream stream, Tensor x, Tensor fixedScale, Tensor out) {
    var operation = new Operation("quantize").set("x", x).set("fixed_scale", fixedScale != null);
    Tensor[] results = operation.output("out", out).output("scale", fixedScale).run(stream);
    return new Quantized(results[0], results[1]);
  }

  /** Returns values * scale, in a floating-point type. */
  public Tensor dequantize(Stream stream, DType dtype) {
    return dequantize(stream, dtype, null, null);
  }

  /**
   * Returns values * scale * columnScale, in a floating-point type.
   *
   * @param columnScale null, [width] or one element; float32
   * @param out if not null, receives the result in its own type, in place of a new tensor
   */
  public Tensor dequantize(Stream stream, DType dtype, Tensor columnScale, Tensor out) {
    return new Operation("dequantize")
        .set("x", values)
        .set("scale", scale)
        .set("column_scale", columnScale)
        .dtype(dtype)
        .output("out", out)
        .run(stream)[0];
  }

  /** Closes both tensors. */
  @Override
  public void close() {
    values.close();
    scale.close();
  }
}
