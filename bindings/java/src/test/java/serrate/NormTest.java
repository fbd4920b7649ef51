package serrate;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertSame;
import static serrate.Support.assertClose;
import static serrate.Support.assertFault;
import static serrate.Support.assertInvalid;
import static serrate.Support.ints;

import java.util.List;
import serrate.Blocks.Projection;

/** The norms, rounding and the blocks, on values whose results can be worked out by hand. */
class NormTest {
  private static Tensor row(Stream stream, float... values) {
    return Tensor.of(stream, values);
  }

  private static Tensor matrix(Stream stream, int columns, float... values) {
    return Tensor.of(stream, values, values.length / columns, columns);
  }

  private static Tensor empty(Stream stream, long... shape) {
    return Tensor.empty(stream, DType.FLOAT32, shape);
  }

  private static void assertValues(Tensor actual, double... expected) {
    assertClose(expected, actual);
  }

  @OnEachDevice
  void normsAndTheirFusedForms(Context context) {
    Tensor sum = empty(context, 2, 2);
    Tensor mean = empty(context, 2);
    Tensor variance = empty(context, 2);
    var options = new Norm.Options().scale(row(context, 2, 3)).bias(row(context, 10, 20)).xBias(row(context, 0, 1));
    options.residual(matrix(context, 2, 1, 5, 1, 2)).epsilon(0).sum(sum).mean(mean).variance(variance);
    assertValues(Norm.layer(context, matrix(context, 2, 0, 1, 4, -2), options), 8, 23, 12, 17);
    assertValues(sum, 1, 7, 5, 1);
    assertValues(mean, 4, 3);
    assertValues(variance, 9, 4);
    assertValues(Norm.rms(context, sum, new Norm.Options().normRank(2).epsilon(6)), 0.2, 1.4, 1, 0.2);
    Tensor scales = empty(context, 2);
    byte[] quantized = Norm.layer(context, sum, new Norm.Options().outScale(scales)).toByteArray();
    assertArrayEquals(new byte[] {-127, 127, 127, -127}, quantized);
    assertValues(scales, 1.0 / 127, 1.0 / 127);
    assertInvalid("norm_rank is 3", () -> Norm.layer(context, sum, new Norm.Options().normRank(3)));
  }

  @OnEachDevice
  void dropoutDrawsTheDocumentedMask(Context context) {
    Tensor ones = row(context, 1, 1, 1, 1);
    Tensor sum = empty(context, 4);
    var options = new Norm.Options().sum(sum);
    // Philox's first draws for a seed and an offset of zero are 0xe8d5, 0x6627, 0xc58d and 0xe169.
    Norm.layer(context, ones, options.dropout(new Dropout(0.5, 3, 4).state(Tensor.of(context, new long[] {-3, -4}))));
    assertValues(sum, 2, 0, 2, 2);
    Norm.layer(context, ones, options.dropout(new Dropout(0.25, 0, 0).downscaleInInference(true).inference(true)));
    assertValues(sum, 0.75, 0.75, 0.75, 0.75);
  }

  @OnEachDevice
  void gradients(Context context) {
    Tensor z = matrix(context, 4, -1, 1, -1, 1);
    Tensor gradOut = matrix(context, 4, 4, 0, 0, 0);
    Tensor one = row(context, 1);
    Tensor residual = empty(context, 1, 4);
    Tensor scale = empty(context, 4);
    Tensor bias = empty(context, 4);
    Tensor xBias = empty(context, 4);
    var options = new NormBackward.Options().scale(row(context, 2, 1, 1, 1)).epsilon(0).dropout(new Dropout(0.5, 0, 0));
    options.gradSum(matrix(context, 4, 1, 1, 1, 1)).gradResidual(residual).gradScale(scale).gradBias(bias);
    assertValues(NormBackward.layer(context, gradOut, z, row(context, 0), one, options.gradXBias(xBias)), 10, 0, -6, 2);
    assertValues(residual, 5, 1, -3, 1);
    assertValues(scale, -4, 0, 0, 0);
    assertValues(bias, 4, 0, 0, 0);
    assertValues(xBias, 10, 0, -6, 2);
    assertValues(NormBackward.rms(context, gradOut, z, one, new NormBackward.Options()), 3, 1, -1, 1);
  }

  @OnEachDevice
  void embeddings(Context context) {
    Tensor words = matrix(context, 2, 0, 5, 6, -1);
    var shared = new Norm.Lookup(ints(context, 0), matrix(context, 2, 1, 2));
    var options = new Norm.EmbeddingOptions().rms(true);
    var lookups = List.of(new Norm.Lookup(ints(context, 1, 0), words), shared);
    assertValues(Norm.embedding(context, lookups, options), 1.4, 0.2, 0.2, 1.4);
    assertValues(Norm.embedding(context, List.of(shared, lookups.get(0)), options), 1.4, 0.2, 0.2, 1.4);
    var outside = List.of(new Norm.Lookup(ints(context, 1, 2), words));
    assertFault(context, "ids_0 is 2 for row 1", () -> Norm.embedding(context, outside, options));
    assertInvalid("0 look-ups", () -> Norm.embedding(context, List.of(), options));
  }

  @OnEachDevice
  void rounding(Context context) {
    Tensor x = row(context, -25, 2.5f, 65);
    assertValues(Rounding.round(context, x, new Rounding.Options()), -25, 3, 65);
    assertSame(x, Rounding.round(context, x, new Rounding.Options().decimals(-1).ties(Rounding.Ties.EVEN).out(x)));
    assertValues(x, -20, 0, 60);
  }

  @OnEachDevice
  void attentionBlock(Context context) {
    // q and k are zero, so a token gets the mean of the values that it sees. The last row is in no sequence.
    Tensor x = matrix(context, 2, 1, 7, 7, 1, 5, 5, 9, 9);
    var qkv = new Projection(matrix(context, 6, 0, 0, 0, 0, 5, 0, 0, 0, 0, 0, 0, 5), null);
    var output = new Projection(matrix(context, 2, 1, 0, 0, 1), row(context, 100, 200));
    var options = new Blocks.AttentionOptions().offsets(ints(context, 0, 2, 3)).causal(true);
    options.rms(true).preNorm(true).weightLayout(Blocks.WeightLayout.IN_OUT);
    assertValues(Blocks.attention(context, x, qkv, output, 1, options), 102, 214, 111, 205, 110, 210, 0, 0);
    options.window(0, 0).omitResidual(true);
    assertValues(Blocks.attention(context, x, qkv, output, 1, options), 101, 207, 107, 201, 105, 205, 0, 0);
  }

  @OnEachDevice
  void feedforwardBlock(Context context) {
    Tensor x = matrix(context, 2, 1, 2);
    var up = new Projection(matrix(context, 2, 1, 1, -1, -1), null);
    var down = new Projection(matrix(context, 2, 0, 9, 1, 9), row(context, 0, 2));
    var options = new Blocks.FeedforwardOptions().rms(true).normScale(row(context, 5, 10));
    assertValues(Blocks.feedforward(context, x, up, down, Activation.RELU, options), 1, 14);
    options.gate(new Projection(matrix(context, 2, 0, 0, 0, 0), row(context, -1, -1)));
    Tensor gated = Blocks.feedforward(context, x, up, down, Activation.RELU, options);
    assertValues(gated, 5 / Math.sqrt(8.5), 40 / Math.sqrt(8.5));
  }
}
