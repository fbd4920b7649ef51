package serrate;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static serrate.Support.assertClose;
import static serrate.Support.assertInvalid;
import static serrate.Support.ints;
import static serrate.Support.randomTensor;
import static serrate.Support.valuesOf;

import java.util.function.Function;
import java.util.function.ToDoubleFunction;
import java.util.stream.IntStream;
import serrate.Blocks.Projection;

/** Each gradient predicts how the forward pass changes. */
class TrainingTest {
  private static double dot(Tensor a, Tensor b) {
    double[] left = valuesOf(a);
    double[] right = valuesOf(b);
    return IntStream.range(0, left.length).mapToDouble(i -> left[i] * right[i]).sum();
  }

  private static Tensor[] randomTensors(Stream stream, long[]... shapes) {
    return IntStream.range(0, shapes.length)
        .mapToObj(i -> randomTensor(stream, i, DType.FLOAT32, shapes[i]))
        .toArray(Tensor[] ::new);
  }

  private static void assertSlopes(
      Stream stream, Tensor[] inputs, Tensor[] gradients, ToDoubleFunction<Tensor[]> loss) {
    double step = 0.01;
    for (int which = 0; which < inputs.length; which++) {
      Tensor direction = randomTensor(stream, 99, DType.FLOAT32, inputs[which].shape());
      double[] parts = valuesOf(direction);
      double slope = 0;
      for (int sign : new int[] {1, -1}) {
        float[] values = inputs[which].toFloatArray();
        for (int i = 0; i < values.length; i++) {
          values[i] += (float) (sign * step * parts[i]);
        }
        Tensor[] moved = inputs.clone();
        moved[which] = Tensor.of(stream, DType.FLOAT32, values, direction.shape());
        slope += sign * loss.applyAsDouble(moved) / (2 * step);
      }
      assertEquals(slope, dot(gradients[which], direction), 0.002 * (1 + Math.abs(slope)), "input " + which);
    }
  }

  @OnEachDevice
  void hstu(Context context) {
    Tensor[] inputs = randomTensors(context, new long[][] {{5, 2, 16}, {7, 1, 16}, {7, 1, 8}, {2, 5}, {12}});
    Tensor gradOut = randomTensor(context, 9, DType.FLOAT32, 5, 2, 8);
    var forward =
        new Hstu.Options(0.5).qOffsets(ints(context, 0, 2, 5)).kvOffsets(ints(context, 0, 3, 7)).targetCount(2);
    forward.timestamps(ints(context, 1, 5, 30, 2, 3, 9, 70)).qTimestamps(ints(context, 9, 31, 4, 20, 99));
    Tensor[] tables = randomTensors(context, new long[][] {{2, 5}, {12}});
    var backward = new Hstu.BackwardOptions(forward.positionBias(inputs[3]).timeBias(inputs[4]));
    backward.gradPositionBias(tables[0]).gradTimeBias(tables[1]).deterministic(true);
    var found = Hstu.attentionBackward(context, gradOut, inputs[0], inputs[1], inputs[2], backward);
    assertSlopes(context, inputs, new Tensor[] {found.q(), found.k(), found.v(), tables[0], tables[1]},
        x -> dot(Hstu.attention(context, x[0], x[1], x[2], forward.positionBias(x[3]).timeBias(x[4])), gradOut));
  }

  @OnEachDevice
  void attention(Context context) {
    long[][] shapes = {{9, 2, 16}, {12, 1, 16}, {12, 1, 16}, {5, 7}, {55}, {2, 5}, {2}};
    Tensor[] in = randomTensors(context, shapes);
    Tensor[] grads = randomTensors(context, shapes);
    Tensor gradOut = randomTensor(context, 10, DType.FLOAT32, 9, 2, 16);
    Tensor gradLse = randomTensor(context, 11, DType.FLOAT32, 2, 9);
    Tensor lse = randomTensor(context, 0, DType.FLOAT32, 2, 9);
    var options = new Attention.Options().qOffsets(ints(context, 0, 4, 9)).kvOffsets(ints(context, 0, 5, 12)).lse(lse);
    options.scale(0.7).softcap(3).window(4, 2).align(Attention.Align.TOP_LEFT).dropout(new Dropout(0.3, 1, 2));
    Function<Tensor[], Tensor> forward = at -> {
      options.bias(at[3]).blockBias(at[4]).relativeBias(at[5]).sinks(at[6]);
      return Attention.forward(context, at[0], at[1], at[2], options);
    };
    Tensor out = forward.apply(in);
    var backward = new AttentionBackward.Options(options).gradLse(gradLse).deterministic(true);
    backward.gradK(grads[1]).gradV(grads[2]).gradBias(grads[3]).gradBlockBias(grads[4]);
    backward.gradRelativeBias(grads[5]).gradSinks(grads[6]);
    grads[0] = AttentionBackward.run(context, gradOut, in[0], in[1], in[2], out, lse, backward).q();
    assertSlopes(context, in, grads, at -> dot(forward.apply(at), gradOut) + dot(lse, gradLse));
    assertInvalid("lse", () -> AttentionBackward.run(context, gradOut, in[0], in[1], in[2], out, null, backward));
    options.dropout(new Dropout(1, 0, 0));
    assertClose(new double[9 * 2 * 16], forward.apply(in));
  }

  private static Tensor[] inOrder(BlocksBackward.Gradients of, Tensor last) {
    return new Tensor[] {of.x(), of.first().weight(), of.first().bias(), of.last().weight(), of.last().bias(),
        of.normScale(), of.normBias(), last};
  }

  @OnEachDevice
  void attentionBlock(Context context) {
    Tensor[] in = randomTensors(context, new long[][] {{9, 4}, {12, 4}, {12}, {4, 4}, {4}, {4}, {4}, {2}});
    Tensor gradOut = randomTensor(context, 10, DType.FLOAT32, 9, 4);
    Tensor gradSinks = randomTensor(context, 0, DType.FLOAT32, 2);
    var options = new Blocks.AttentionOptions().offsets(ints(context, 0, 4, 9)).epsilon(0.5).gradSinks(gradSinks);
    options.dropout(new Dropout(0.2, 1, 2)).attentionDropoutRate(0.3).normScale(in[5]).normBias(in[6]).sinks(in[7]);
    try (var gradients = BlocksBackward.attention(
             context, gradOut, in[0], new Projection(in[1], in[2]), new Projection(in[3], in[4]), 2, options)) {
      assertSlopes(context, in, inOrder(gradients, gradSinks), at -> {
        options.normScale(at[5]).normBias(at[6]).sinks(at[7]);
        return dot(
            Blocks.attention(context, at[0], new Projection(at[1], at[2]), new Projection(at[3], at[4]), 2, options),
            gradOut);
      });
    }
  }

  @OnEachDevice
  void aBlocksSecondDropoutNeedsASeed(Context context) {
    Tensor x = randomTensor(context, 0, DType.FLOAT32, 9, 4);
    var square = new Projection(randomTensor(context, 1, DType.FLOAT32, 4, 4), null);
    var qkv = new Projection(randomTensor(context, 2, DType.FLOAT32, 12, 4), null);
    var attention = new Blocks.AttentionOptions().attentionDropoutRate(0.3);
    assertInvalid(
        "attentionDropoutRate is given without", () -> Blocks.attention(context, x, qkv, square, 2, attention));
    var feedforward = new Blocks.FeedforwardOptions().activationDropoutRate(0.3);
    assertInvalid("activationDropoutRate is given without",
        () -> Blocks.feedforward(context, x, square, square, Activation.RELU, feedforward));
  }

  @OnEachDevice
  void feedforwardBlock(Context context) {
    Tensor[] in = randomTensors(context, new long[][] {{9, 4}, {12, 4}, {12}, {4, 12}, {4}, {4}, {4}, {12, 4}});
    Tensor gradOut = randomTensor(context, 10, DType.FLOAT32, 9, 4);
    var options = new Blocks.FeedforwardOptions().epsilon(0.5).dropout(new Dropout(0.2, 1, 2));
    options.activationDropoutRate(0.3).normScale(in[5]).normBias(in[6]).gate(new Projection(in[7], null));
    try (var gradients = BlocksBackward.feedforward(context, gradOut, in[0], new Projection(in[1], in[2]),
             new Projection(in[3], in[4]), Activation.SILU, options)) {
      assertSlopes(context, in, inOrder(gradients, gradients.gate().weight()), at -> {
        options.normScale(at[5]).normBias(at[6]).gate(new Projection(at[7], null));
        var up = new Projection(at[1], at[2]);
        return dot(
            Blocks.feedforward(context, at[0], up, new Projection(at[3], at[4]), Activation.SILU, options), gradOut);
      });
    }
  }
}
