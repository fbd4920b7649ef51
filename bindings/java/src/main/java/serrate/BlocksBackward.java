package serrate;

import serrate.Blocks.Projection;

/**
 * The gradients of the fused blocks. Each method takes the forward call's arguments again, and repeats what it needs of
 * that call. The options' out and lse are not used.
 */
public final class BlocksBackward {
  private BlocksBackward() {}

  /**
   * The gradients of a block's input and parameters, each with that tensor's shape and type, or null if it is absent.
   *
   * @param x that of the input
   * @param normScale that of the norm's scale
   * @param normBias that of the norm's bias
   * @param first those of qkv or up
   * @param gate those of the gate
   * @param last those of output or down
   */
  public record Gradients(Tensor x, Tensor normScale, Tensor normBias, Projection first, Projection gate,
      Projection last) implements AutoCloseable {
    @Override
    public void close() {
      Tensor[] all = {
          x, normScale, normBias, first.weight(), first.bias(), gate.weight(), gate.bias(), last.weight(), last.bias()};
      for (Tensor tensor : all) {
        if (tensor != null) {
          tensor.close();
        }
      }
    }
  }

  /** Differentiates {@link Blocks#attention}. What rows of padding hold reaches no gradient. */
  public static Gradients attention(Stream stream, Tensor gradOut, Tensor x, Projection qkv, Projection output,
      int heads, Blocks.AttentionOptions options) {
    Operation operation = Blocks.attentionCall("fused_attention_backward", x, qkv, output, heads, options);
    operation.without("lse").setAll(options.backward.values).set("grad_out", gradOut);
    Tensor[] g = run(stream, operation, "grad_qkv_weight", "grad_qkv_bias", "grad_out_weight", "grad_out_bias");
    return new Gradients(g[0], g[1], g[2], new Projection(g[3], g[4]), Projection.NONE, new Projection(g[5], g[6]));
  }

  /**
   * Differentiates {@link Blocks#feedforward}. Every row counts in the parameters' gradients, so a row of padding needs
   * a finite x and a gradOut of zeros.
   */
  public static Gradients feedforward(Stream stream, Tensor gradOut, Tensor x, Projection up, Projection down,
      Activation activation, Blocks.FeedforwardOptions options) {
    Operation operation = Blocks.feedforwardCall("fused_feedforward_backward", x, up, down, activation, options);
    Tensor[] g = run(stream, operation.set("grad_out", gradOut), "grad_up_weight", "grad_up_bias", "grad_gate_weight",
        "grad_gate_bias", "grad_down_weight", "grad_down_bias");
    return new Gradients(
        g[0], g[1], g[2], new Projection(g[3], g[4]), new Projection(g[5], g[6]), new Projection(g[7], g[8]));
  }

  // Returns the gradients of x and of the norm's parameters, and then those of the projections.
  private static Tensor[] run(Stream stream, Operation operation, String... projections) {
    return operation.outputs("grad_x", "grad_norm_scale", "grad_norm_bias").outputs(projections).run(stream);
  }
}
