package serrate;

import java.util.Arrays;

/**
 * An int8 tensor with its scales. The rows of a weight are its channels.
 *
 * @param values [..., width]; int8, or for {@link #dequantize} the int32 sums of {@link Linear#matmulInt8}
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

  /**
   * Quantises like {@link #of(Stream, Tensor)}.
   *
   * @param fixedScale if not null, the scale to use, which the result then holds
   * @param out if not null, receives the values in place of a new tensor
   */
  public static Quantized of(Stream stream, Tensor x, Tensor fixedScale, Tensor out) {
    try (var call = new Call(stream); var args = new SerrateQuantizeArgs()) {
      Tensor values = call.output(out, DType.INT8, x.shape());
      Tensor scale = call.output(fixedScale, DType.FLOAT32, Arrays.copyOf(x.shape(), Math.max(x.rank() - 1, 0)));
      args.setX(call.use(x));
      args.setOut(call.use(values));
      args.setScale(call.use(scale));
      args.setFixedScale(Call.flag(fixedScale != null));
      call.run(Native::serrateQuantizeWorkspaceSize, Native::serrateQuantize, args);
      return new Quantized(values, scale);
    }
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
    try (var call = new Call(stream); var args = new SerrateDequantizeArgs()) {
      Tensor result = call.output(out, dtype, values.shape());
      args.setX(call.use(values));
      args.setScale(call.use(scale));
      args.setColumnScale(call.use(columnScale));
      args.setOut(call.use(result));
      call.run(Native::serrateDequantizeWorkspaceSize, Native::serrateDequantize, args);
      return result;
    }
  }

  /** Closes both tensors. */
  @Override
  public void close() {
    values.close();
    scale.close();
  }
}
