package serrate;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static serrate.Support.assertClose;
import static serrate.Support.assertFails;
import static serrate.Support.assertFault;
import static serrate.Support.ints;
import static serrate.Support.randomTensor;
import static serrate.Support.valuesOf;

import java.util.Arrays;
import java.util.List;
import serrate.AttentionReference.Sequence;
import serrate.Serving.AppendOptions;

class ServingTest {
  private static Tensor zeros(Stream context, long... shape) {
    return Tensor.zeros(context, DType.FLOAT32, shape);
  }

  // With keys of zero, attention gives the mean of the values in the cache.
  @OnEachDevice
  void attentionReadsWhatWasAppended(Context context) {
    var cache = new KVCache(Tensor.zeros(context, DType.FLOAT8_E4M3, 3, 2, 1, 2),
        Tensor.zeros(context, DType.FLOAT8_E4M3, 3, 2, 1, 2), ints(context, 0), ints(context, 2, 0).reshape(1, 2), null,
        Tensor.of(context, new float[] {0.5f}));
    Tensor k = zeros(context, 3, 1, 2);
    Tensor v = Tensor.of(context, new float[] {1, 2, 3, 4, 5, 12}, 3, 1, 2);
    Serving.appendToCache(context, k, v, cache, new AppendOptions());
    var options =
        new Attention.Options().kvLengths(cache.lengths()).pageTable(cache.pageTable()).vScale(cache.vScale());
    assertClose(new double[] {3, 6}, Attention.forward(context, k.narrow(0, 0, 1), cache.k(), cache.v(), options));
    assertEquals(0x40, cache.v().toByteArray()[8]); // 2, at the start of page 2.
    assertFault(context, "sequence 0 would have 6 keys",
        () -> Serving.appendToCache(context, k, v, cache, new AppendOptions()));
  }

  @OnEachDevice
  void aLatentCacheHoldsItsValuesInItsKeys(Context context) {
    Tensor pool = Tensor.zeros(context, DType.BFLOAT16, 1, 8, 1, 576);
    var cache = new KVCache(pool, pool.narrow(3, 0, 512), ints(context, 0));
    Tensor q = randomTensor(context, 1, DType.BFLOAT16, 1, 16, 576);
    Tensor k = randomTensor(context, 2, DType.BFLOAT16, 5, 1, 576);
    Tensor v = k.narrow(2, 0, 512);
    Serving.appendToCache(context, k.narrow(0, 0, 4), null, cache, new AppendOptions());
    Serving.appendToCache(context, k.narrow(0, 4, 1), v.narrow(0, 4, 1), cache, new AppendOptions());
    assertClose(AttentionReference.of(q, k, v, List.of(new Sequence(0, 1, 0, 5)), (dot, at) -> dot / 24).out(),
        Attention.forward(context, q, cache.k(), cache.v(), new Attention.Options().kvLengths(cache.lengths())));
  }

  // FP8 holds these exactly, and a GPU adds up their products exactly.
  private static Tensor eighths(Stream context, int seed) {
    float[] data = new float[5 * 2 * 16];
    for (int i = 0; i < data.length; i++) {
      data[i] = ((i * i + seed * i) % 17 - 8) / 8f;
    }
    return Tensor.of(context, data, 5, 2, 16);
  }

  @OnEachDevice
  void attentionTakesFp8Queries(Context context) {
    Tensor scale = Tensor.of(context, new float[] {0.125f});
    Tensor[] wide = {eighths(context, 1), eighths(context, 2), eighths(context, 3)};
    Tensor[] narrow = new Tensor[3];
    Arrays.setAll(narrow,
        i -> Quantized.of(context, wide[i], scale, Tensor.empty(context, DType.FLOAT8_E4M3, 5, 2, 16)).values());
    AttentionReference.Rule rule = (dot, at) -> dot / 4 * (1 + at.head());
    double[] expected = AttentionReference.of(wide[0], wide[1], wide[2], List.of(new Sequence(0, 5, 0, 5)), rule).out();
    var options = new Attention.Options().qScale(Tensor.of(context, new float[] {0.125f, 0.25f}));
    assertFails(SerrateException.Code.UNSUPPORTED, "no gradient",
        ()
            -> AttentionBackward.run(context, wide[0], narrow[0], narrow[1], narrow[2], wide[0], null,
                new AttentionBackward.Options(options)));
    options.kScale(scale).vScale(scale);
    for (DType dtype : Arrays.asList(null, DType.FLOAT16, DType.FLOAT32)) {
      Tensor out = Attention.forward(context, narrow[0], narrow[1], narrow[2], options.dtype(dtype));
      assertEquals(dtype == null ? DType.BFLOAT16 : dtype, out.dtype());
      assertClose(expected, out);
    }
  }

  @OnEachDevice
  void rotaryTurnsPairs(Context context) {
    Tensor cos = Tensor.of(context, new float[] {1, 1, 0, 0}, 2, 2);
    Tensor sin = Tensor.of(context, new float[] {0, 0, 1, -1}, 2, 2);
    Tensor x = Tensor.of(context, new float[] {1, 2, 3, 4}, 1, 1, 4);
    var options = new Serving.RotaryOptions().startPositions(ints(context, 1));
    assertClose(new double[] {-3, 4, 1, -2}, Serving.rotary(context, x, new Rotation(cos, sin, false), options));
    var cache = new KVCache(zeros(context, 1, 2, 1, 4), zeros(context, 1, 2, 1, 4), ints(context, 1));
    Tensor q = Tensor.of(context, new float[] {5, 6, 7, 8}, 1, 1, 4);
    var rotating = new AppendOptions().rotation(new Rotation(cos, sin, true)).q(q);
    assertClose(new double[] {-6, 5, 8, -7}, Serving.appendToCache(context, x, x, cache, rotating));
    assertClose(new double[] {0, 0, 0, 0, -2, 1, 4, -3}, cache.k());
    assertClose(new double[] {5, 6, 7, 8}, q);
  }

  private static Serving.Result part(Stream context, float value, double total) {
    return new Serving.Result(Tensor.of(context, new float[] {value}, 1, 1, 1),
        Tensor.of(context, new float[] {(float) Math.log(total)}, 1, 1));
  }

  @OnEachDevice
  void mergeWeighsByLogSumExp(Context context) {
    Serving.Result merged = Serving.merge(context, part(context, 8, 1), part(context, 4, 3));
    assertClose(new double[] {5}, merged.out());
    assertClose(new double[] {Math.log(4)}, merged.lse());
  }

  @OnEachDevice
  void aBlockContinuesFromItsCache(Context context) {
    Tensor x = randomTensor(context, 1, DType.FLOAT32, 5, 8);
    var qkv = new Blocks.Projection(randomTensor(context, 2, DType.FLOAT32, 24, 8), null);
    var output = new Blocks.Projection(randomTensor(context, 3, DType.FLOAT32, 8, 8), null);
    var rotation = new Rotation(
        randomTensor(context, 4, DType.FLOAT32, 5, 2), randomTensor(context, 5, DType.FLOAT32, 5, 2), false);
    var options = new Blocks.AttentionOptions().causal(true).rotation(rotation);
    double[] whole = valuesOf(Blocks.attention(context, x, qkv, output, 2, options));
    options.cache(new KVCache(zeros(context, 1, 5, 2, 4), zeros(context, 1, 5, 2, 4), ints(context, 0)));
    Blocks.attention(context, x.narrow(0, 0, 4), qkv, output, 2, options);
    assertClose(
        Arrays.copyOfRange(whole, 32, 40), Blocks.attention(context, x.narrow(0, 4, 1), qkv, output, 2, options));
  }
}
