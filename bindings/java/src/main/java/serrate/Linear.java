package serrate;

/** Dense products in floating point, INT8 and FP8. */
public final class Linear {
  /** The options of a linear layer. They are read during a call and not kept, so they can be reused. */
  public static final class Options {
    final Fields<Options> fields = new Fields<>(this);

    /** Selects no bias and no activation. */
    public Options() {}

    /** Gives a bias: [out], of the result's type or float32. */
    public Options bias(Tensor bias) {
      return fields.set("bias", bias);
    }

    /** Sets the function applied after the bias. */
    public Options activation(Activation activation) {
      return fields.set("activation", activation.value);
    }

    /** Lets a GPU round float32 operands to TF32, which is faster. */
    public Options allowTf32(boolean allowTf32) {
      return fields.set("allow_tf32", allowTf32);
    }

    /** Gives the tensor that receives the result, in place of a new one. */
    public Options out(Tensor out) {
      return fields.out(out);
    }
  }

  private Linear() {}

  /**
   * Computes activation(x * transpose(weight) + bias). x is [..., in] and weight is [out, in], of one floating-point
   * type. For a weight stored as [in, out], pass its transposed view.
   *
   * @return [..., out], of x's type
   */
  public static Tensor forward(Stream stream, Tensor x, Tensor weight, Options options) {
    return new Operation("linear", options.fields).set("x", x).set("weight", weight).run(stream, "out");
  }

  /**
   * Is {@link #forward} on int8 or FP8 operands: their product is multiplied by both scales.
   *
   * @param dtype the floating-point type of a new result
   */
  public static Tensor quantized(Stream stream, Quantized x, Quantized weight, DType dtype, Options options) {
    return new Operation("quantized_linear", options.fields)
        .set("x", x.values())
        .set("x_scale", x.scale())
        .set("weight", weight.values())
        .set("weight_scale", weight.scale())
        .without("allow_tf32")
        .dtype(dtype)
        .run(stream, "out");
  }

  /**
   * Multiplies a, [..., k], by b, [k, n], exactly. It is fastest when b is the transposed view of an [n, k] weight. A
   * sum beyond int32, which takes a k above 131,071, is a fault.
   *
   * @return [..., n]; int32
   */
  public static Tensor matmulInt8(Stream stream, Tensor a, Tensor b) {
    return matmulInt8(stream, a, b, null);
  }

  /** Multiplies like {@link #matmulInt8(Stream, Tensor, Tensor)}, into {@code out} unless that is null. */
  public static Tensor matmulInt8(Stream stream, Tensor a, Tensor b, Tensor out) {
    return new Operation("matmul_int8").set("a", a).set("b", b).output("out", out).run(stream)[0];
  }
}
