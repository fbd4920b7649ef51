package serrate;

import static serrate.Support.assertClose;
import static serrate.Support.assertFault;
import static serrate.Support.ints;

import java.util.Arrays;

/** Every score is 2, and key j has the value 2^j, so a result spells out which keys its query saw. */
class HstuTest {
  private static Hstu.Options options() {
    return new Hstu.Options((1 + Math.exp(-2)) / 2).alpha(2);
  }

  private static Tensor attend(Stream stream, Hstu.Options options) {
    float[] ones = new float[7];
    Arrays.fill(ones, 1);
    Tensor rows = Tensor.of(stream, DType.FLOAT32, ones, 7, 1, 1);
    Tensor v = Tensor.of(stream, DType.FLOAT32, new float[] {1, 2, 4, 8, 16, 32, 64}, 7, 1, 1);
    return Hstu.attention(stream, rows, rows, v, options);
  }

  @OnEachDevice
  void seesWhatItsOptionsSay(Context context) {
    var grouped = options().contexts(ints(context, 2)).targets(ints(context, 3)).targetGroupSize(2);
    assertClose(new double[] {15, 15, 7, 15, 31, 63, 79}, attend(context, grouped));
    var windowed = options().contextCount(1).targetCount(2).window(1).fullAttentionRows(1);
    assertClose(new double[] {31, 3, 6, 12, 31, 63, 95}, attend(context, windowed));
  }

  @OnEachDevice
  void reportsBadCounts(Context context) {
    assertFault(context, "targets is 8 for sequence 0", () -> attend(context, options().targetCount(8)));
  }
}
