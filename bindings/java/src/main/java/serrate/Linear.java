package serrate;

/** Dense products in floating point and INT8. */
public final class Linear {
  /** The options of a linear layer. They are read during a call and not kept, so they can be reused. */
  public static final class Options {
    private Tensor bias;
    private Activation activation = Activation.NONE;
    private boolean allowTf32;
    private Tensor out;

    /** Selects no bias and no activation. */
    public Options() {}

    /** Gives a bias: [out], of the result's type or float32. */
    public Options bias(Tensor bias) {
      this.bias = bias;
      return this;
    }

    /** Sets the function applied after the bias. */
    public Options activation(Activation activation) {
      this.activation = activation;
      return this;
    }

    /** Lets a GPU round float32 operands to TF32, which is faster. */
    public Options allowTf32(boolean allowTf32) {
      this.allowTf32 = allowTf32;
      return this;
    }

    /** Gives the tensor that receives the result, in place of a new one. */
    public Options out(Tensor out) {
      this.out = out;
      return this;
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
    try (var call = new Call(stream); var args = new SerrateLinearArgs()) {
      Tensor out = call.output(options.out, x.dtype(), x.shapeWith(-1, weight.sizeOrZero(0)));
      args.setX(call.use(x));
      args.setWeight(call.use(weight));
      args.setBias(call.use(options.bias));
      args.setOut(call.use(out));
      args.setActivation(options.activation.value);
      args.setAllowTf32(Call.flag(options.allowTf32));
      call.run(Native::serrateLinearWorkspaceSize, Native::serrateLinear, args);
      return out;
    }
  }

  /**
   * Is {@link #forward} on int8 operands: their exact product is multiplied by both scales.
   *
   * @param dtype the floating-point type of a new result
   */
  public static Tensor quantized(Stream stream, Quantized x, Quantized weight, DType dtype, Options options) {
    try (var call = new Call(stream); var args = new SerrateQuantizedLinearArgs()) {
      Tensor out = call.output(options.out, dtype, x.values().shapeWith(-1, weight.values().sizeOrZero(0)));
      args.setX(call.use(x.values()));
      args.setXScale(call.use(x.scale()));
      args.setWeight(call.use(weight.values()));
      args.setWeightScale(call.use(weight.scale()));
      args.setBias(call.use(options.bias));
      args.setOut(call.use(out));
      args.setActivation(options.activation.value);
      call.run(Native::serrateQuantizedLinearWorkspaceSize, Native::serrateQuantizedLinear, args);
      return out;
    }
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
    try (var call = new Call(stream); var args = new SerrateMatmulInt8Args()) {
      Tensor result = call.output(out, DType.INT32, a.shapeWith(-1, b.sizeOrZero(1)));
      args.setA(call.use(a));
      args.setB(call.use(b));
      args.setOut(call.use(result));
      call.run(Native::serrateMatmulInt8WorkspaceSize, Native::serrateMatmulInt8, args);
      return result;
    }
  }
}
