package serrate;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static serrate.AttentionReference.keptIf;
import static serrate.Support.assertClose;
import static serrate.Support.assertFails;
import static serrate.Support.assertInvalid;
import static serrate.Support.ints;
import static serrate.Support.randomTensor;
import static serrate.Support.valuesOf;

import java.util.List;
import serrate.Attention.Options;
import serrate.AttentionReference.Rule;
import serrate.AttentionReference.Sequence;

class AttentionTest {
  // Query lengths 4, 0, 37 and 3, and key lengths 6, 2, 41 and 0. Two query rows belong to no sequence.
  private static final List<Sequence> RAGGED = List.of(
      new Sequence(0, 4, 0, 6), new Sequence(4, 0, 6, 2), new Sequence(4, 37, 8, 41), new Sequence(41, 3, 49, 0));
  private static final Rule QUARTER = (dot, at) -> dot / 4;

  private record Case(String name, Options options, Rule rule, double... sinks) {}

  // For 4 heads of size 64, whose default scale is 1/8.
  private static List<Case> optionCases(Stream stream, DType dtype) {
    Tensor bias = randomTensor(stream, 4, dtype, 4, 1, 37, 41);
    Tensor blocks = randomTensor(stream, 5, dtype, 4 * 6 + 37 * 41);
    Tensor relative = randomTensor(stream, 6, DType.FLOAT32, 4, 7);
    double[] biases = valuesOf(bias);
    double[] blockValues = valuesOf(blocks);
    double[] relatives = valuesOf(relative);
    float[] slopes = {0.5f, 0.25f, 0.125f, 1};
    boolean[] visible = new boolean[41];
    for (int j = 0; j < visible.length; j++) {
      visible[j] = j % 3 != 0;
    }
    Rule plain = (dot, at) -> dot / 8;
    return List.of(new Case("default", new Options(), plain),
        new Case("batch invariant", new Options().batchInvariant(true), plain),
        new Case("sinks", new Options().sinks(Tensor.of(stream, new float[] {3, -1, 0, 2})), plain, 3, -1, 0, 2),
        new Case("scale", new Options().scale(0.3), (dot, at) -> 0.3 * dot),
        new Case("zero scale", new Options().scale(0), (dot, at) -> 0),
        new Case("softcap", new Options().scale(1).softcap(2), (dot, at) -> 2 * Math.tanh(dot / 2)),
        new Case("causal", new Options().causal(true), (dot, at) -> keptIf(at.distance() <= 0, dot / 8)),
        new Case("top left", new Options().causal(true).align(Attention.Align.TOP_LEFT),
            (dot, at) -> keptIf(at.j() <= at.i(), dot / 8)),
        new Case("window", new Options().window(2, 0),
            (dot, at) -> keptIf(at.distance() >= -2 && at.distance() <= 0, dot / 8)),
        new Case("half a window", new Options().window(Attention.UNBOUNDED, 1),
            (dot, at) -> keptIf(at.distance() <= 1, dot / 8)),
        new Case("widest window", new Options().window(Integer.MAX_VALUE, Integer.MAX_VALUE), plain),
        new Case("bias", new Options().bias(bias), (dot, at) -> dot / 8 + biases[(at.b() * 37 + at.i()) * 41 + at.j()]),
        new Case("mask", new Options().bias(Tensor.of(stream, visible)), (dot, at) -> keptIf(visible[at.j()], dot / 8)),
        new Case("block bias", new Options().blockBias(blocks),
            (dot, at) -> dot / 8 + blockValues[at.b() / 2 * 4 * 6 + at.i() * at.keys() + at.j()]),
        new Case("relative bias", new Options().relativeBias(relative),
            (dot, at) -> dot / 8 + relatives[at.head() * 7 + 3 + Math.max(-3, Math.min(3, at.distance()))]),
        new Case("alibi", new Options().alibiSlopes(Tensor.of(stream, slopes)),
            (dot, at) -> dot / 8 - slopes[at.head()] * Math.abs(at.distance())));
  }

  @OnEachDevice
  void optionsMatchTheReference(Context context) {
    for (DType dtype : Support.FLOAT_TYPES) {
      Tensor q = randomTensor(context, 1, dtype, 46, 4, 64);
      Tensor k = randomTensor(context, 2, dtype, 49, 2, 64);
      Tensor v = randomTensor(context, 3, dtype, 49, 2, 64);
      for (Case each : optionCases(context, dtype)) {
        Tensor lse = Tensor.empty(context, DType.FLOAT32, 4, 46);
        each.options.lse(lse).qOffsets(ints(context, 0, 4, 4, 41, 44));
        each.options.kvOffsets(Tensor.of(context, new long[] {0, 6, 8, 49, 49}));
        var expected = AttentionReference.of(q, k, v, RAGGED, each.rule, each.sinks);
        assertClose(expected.out(), Attention.forward(context, q, k, v, each.options), dtype, dtype + " " + each.name);
        assertClose(expected.lse(), lse, dtype, dtype + " lse of " + each.name);
      }
    }
  }

  @OnEachDevice
  void takesPaddedInputWithLengths(Context context) {
    Tensor q = randomTensor(context, 1, DType.FLOAT32, 2, 5, 2, 16);
    Tensor k = randomTensor(context, 2, DType.FLOAT32, 2, 7, 2, 16);
    Tensor v = randomTensor(context, 3, DType.FLOAT32, 2, 7, 2, 24);
    var sequences = List.of(new Sequence(0, 2, 0, 7), new Sequence(5, 5, 7, 3));
    double[] expected = AttentionReference.of(q, k, v, sequences, QUARTER).out();
    var options = new Options().qLengths(ints(context, 2, 5)).kvLengths(ints(context, 7, 3));
    Tensor out = Attention.forward(context, q, k, v, options);
    assertArrayEquals(new long[] {2, 5, 2, 24}, out.shape());
    assertClose(expected, out);
    assertClose(expected, Attention.forward(context, q, k, v, options.allowTf32(true)), DType.FLOAT16, "TF32");
  }

  @OnEachDevice
  void takesViewsOfFusedTensors(Context context) {
    Tensor fused = randomTensor(context, 1, DType.BFLOAT16, 9, 3, 2, 16);
    Tensor wide = Tensor.zeros(context, DType.BFLOAT16, 9, 2, 32);
    Tensor q = fused.select(1, 0);
    Tensor k = fused.select(1, 1);
    Tensor v = fused.select(1, 2);
    Tensor given = wide.narrow(-1, 16, 16);
    assertSame(given, Attention.forward(context, q, k, v, new Options().out(given)));
    assertClose(AttentionReference.of(q, k, v, List.of(new Sequence(0, 9, 0, 9)), QUARTER).out(), given);
    assertArrayEquals(new float[9 * 2 * 16], wide.narrow(-1, 0, 16).toFloatArray());
  }

  @OnEachDevice
  void takesAnEmptyBatch(Context context) {
    Tensor x = Tensor.empty(context, DType.FLOAT16, 0, 2, 16);
    Tensor out = Attention.forward(context, x, x, x, new Options().qOffsets(ints(context, 0)));
    assertArrayEquals(new long[] {0, 2, 16}, out.shape());
    assertArrayEquals(new float[0], out.toFloatArray());
  }

  @OnEachDevice
  void paddedHasPaddlesMeaning(Context context) {
    for (DType dtype : Support.FLOAT_TYPES) {
      Tensor q = randomTensor(context, 1, dtype, 2, 4, 6, 16);
      Tensor k = randomTensor(context, 2, dtype, 2, 2, 8, 16);
      Tensor v = randomTensor(context, 3, dtype, 2, 2, 8, 16);
      Tensor mask = randomTensor(context, 4, dtype, 2, 1, 6, 8);
      double[] masks = valuesOf(mask);
      var options = new Attention.PaddedOptions().mask(mask).scale(0.5).causal(true).preCacheLength(2);
      Tensor out = Attention.padded(context, q, k, v, ints(context, 6, 3), ints(context, 2, 6), options);
      var expected = AttentionReference.of(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2),
          List.of(new Sequence(0, 6, 0, 4), new Sequence(6, 3, 8, 8)),
          (dot, at) -> keptIf(at.j() <= at.i(), dot / 2 + masks[(at.b() * 6 + at.i()) * 8 + at.j()]));
      assertClose(expected.out(), out.transpose(1, 2));
    }
  }

  @OnEachDevice
  void namesBadArguments(Context context) {
    Tensor x = Tensor.zeros(context, DType.FLOAT32, 4, 3, 8);
    Tensor flat = Tensor.zeros(context, DType.FLOAT32);
    Tensor wide = Tensor.zeros(context, DType.FLOAT32, 1, 1, 577);
    var none = new Options();
    assertInvalid("q has 3 heads and k has 2", () -> Attention.forward(context, x, x.narrow(1, 0, 2), x, none));
    assertInvalid("k is absent", () -> Attention.forward(context, x, null, x, none));
    assertInvalid("q has shape []", () -> Attention.forward(context, flat, x, flat, none));
    assertInvalid("out overlaps q", () -> Attention.forward(context, x, x, x, new Options().out(x)));
    assertInvalid("the window's left is -2", () -> none.window(-2, 0));
    assertFails(
        SerrateException.Code.UNSUPPORTED, "head size 577", () -> Attention.forward(context, wide, wide, wide, none));
  }

  @OnEachDevice
  void namesTheTensorWhoseLayoutIsRefused(Context context) {
    Tensor x = Tensor.zeros(context, DType.FLOAT32, 4, 8, 8);
    var none = new Options();
    var refusal = assertThrows(SerrateException.class, () -> Attention.forward(context, x, x.transpose(1, 2), x, none));
    assertEquals("k", refusal.refusedLayout());
    refusal = assertThrows(SerrateException.class, () -> Attention.forward(context, x, null, x, none));
    assertEquals("", refusal.refusedLayout());
  }
}
