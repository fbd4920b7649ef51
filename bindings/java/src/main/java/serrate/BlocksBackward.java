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
    try (var call = new Call(stream); var args = new SerrateFusedAttentionArgs()) {
      Gradients gradients = allocate(call, x, qkv, Projection.NONE, output, options);
      Blocks.describe(call, args, x, qkv, output, heads, options);
      args.setGradOut(call.use(gradOut));
      args.setGradX(call.use(gradients.x));
      args.setGradNormScale(call.use(gradients.normScale));
      args.setGradNormBias(call.use(gradients.normBias));
      args.setGradQkvWeight(call.use(gradients.first.weight()));
      args.setGradQkvBias(call.use(gradients.first.bias()));
      args.setGradOutWeight(call.use(gradients.last.weight()));
      args.setGradOutBias(call.use(gradients.last.bias()));
      args.setGradLse(call.use(options.gradLse));
      args.setGradBias(call.use(options.gradBias));
      args.setGradBlockBias(call.use(options.gradBlockBias));
      args.setGradRelativeBias(call.use(options.gradRelativeBias));
      args.setGradSinks(call.use(options.gradSinks));
      args.setDeterministic(Call.flag(options.deterministic));
      call.run(Native::serrateFusedAttentionBackwardWorkspaceSize, Native::serrateFusedAttentionBackward, args);
      return gradients;
    }
  }

  /**
   * Differentiates {@link Blocks#feedforward}. Every row counts in the parameters' gradients, so a row of padding needs
   * a finite x and a gradOut of zeros.
   */
  public static Gradients feedforward(Stream stream, Tensor gradOut, Tensor x, Projection up, Projection down,
      Activation activation, Blocks.FeedforwardOptions options) {
    try (var call = new Call(stream); var args = new SerrateFusedFeedforwardArgs()) {
      Gradients gradients = allocate(call, x, up, options.gate, down, options);
      Blocks.describe(call, args, x, up, down, activation, options);
      args.setGradOut(call.use(gradOut));
      args.setGradX(call.use(gradients.x));
      args.setGradNormScale(call.use(gradients.normScale));
      args.setGradNormBias(call.use(gradients.normBias));
      args.setGradUpWeight(call.use(gradients.first.weight()));
      args.setGradUpBias(call.use(gradients.first.bias()));
      args.setGradGateWeight(call.use(gradients.gate.weight()));
      args.setGradGateBias(call.use(gradients.gate.bias()));
      args.setGradDownWeight(call.use(gradients.last.weight()));
      args.setGradDownBias(call.use(gradients.last.bias()));
      call.run(Native::serrateFusedFeedforwardBackwardWorkspaceSize, Native::serrateFusedFeedforwardBackward, args);
      return gradients;
    }
  }

  private static Gradients allocate(
      Call call, Tensor x, Projection first, Projection gate, Projection last, Blocks.Options<?> options) {
    return new Gradients(like(call, x), like(call, options.normScale), like(call, options.normBias), like(call, first),
        like(call, gate), like(call, last));
  }

  private static Projection like(Call call, Projection projection) {
    return new Projection(like(call, projection.weight()), like(call, projection.bias()));
  }

  private static Tensor like(Call call, Tensor tensor) {
    return tensor == null ? null : call.output(null, tensor.dtype(), tensor.shape());
  }
}
