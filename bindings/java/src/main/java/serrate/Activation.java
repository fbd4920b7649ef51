package serrate;

/** A function that is applied to each element of a product, after its bias. */
public enum Activation {
  /** Leaves the element as it is. */
  NONE(Native.SERRATE_ACTIVATION_NONE),
  /** max(x, 0). */
  RELU(Native.SERRATE_ACTIVATION_RELU),
  /** x / (1 + exp(-x)). */
  SILU(Native.SERRATE_ACTIVATION_SILU),
  /** The exact GELU, with erf. */
  GELU(Native.SERRATE_ACTIVATION_GELU),
  /** The form of GELU with tanh. */
  GELU_TANH(Native.SERRATE_ACTIVATION_GELU_TANH);

  final int value;

  Activation(int value) {
    this.value = value;
  }
}
