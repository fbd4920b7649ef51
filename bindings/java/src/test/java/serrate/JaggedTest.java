package serrate;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static serrate.SerrateException.Code.FAULT;
import static serrate.SerrateException.Code.OUT_OF_MEMORY;
import static serrate.Support.assertClose;
import static serrate.Support.assertFails;
import static serrate.Support.assertFault;
import static serrate.Support.assertInvalid;
import static serrate.Support.ints;

import serrate.Jagged.Reduction;

class JaggedTest {
  private static final Jagged.Options WHOLE = new Jagged.Options();

  private static Tensor floats(Stream stream, float... values) {
    return Tensor.of(stream, values);
  }

  private static void assertValues(Tensor actual, double... expected) {
    assertClose(expected, actual);
  }

  @OnEachDevice
  void multiplies(Context s) {
    Tensor offsets = JaggedRows.lengthsToOffsets(s, ints(s, 2, 0, 1), new JaggedRows.Options());
    assertArrayEquals(new int[] {0, 2, 2, 3}, offsets.toIntArray());
    Tensor x = floats(s, 1, 2, 3, 4, 5, 6).reshape(3, 2);
    Tensor y = floats(s, 1, 10, 100).reshape(3, 1);
    Tensor summed = Jagged.jaggedJaggedBmm(s, x, y, offsets, WHOLE);
    assertArrayEquals(new long[] {3, 2, 1}, summed.shape());
    assertValues(summed, 31, 42, 0, 0, 500, 600);
    assertValues(Jagged.jaggedJaggedBmm(s, x, y, offsets, new Jagged.Options().maxLength(1)), 1, 2, 0, 0, 500, 600);
    Tensor applied = Jagged.jaggedDenseBmm(s, y, offsets, summed.transpose(1, 2), floats(s, 1, 2), WHOLE);
    assertValues(applied, 32, 44, 311, 422, 50001, 60002);

    assertValues(Jagged.pairwiseBmm(s, x, x, offsets, 0, WHOLE), 5, 11, 11, 25, 61);
    assertValues(Jagged.pairwiseBmm(s, x, x, offsets, 6, new Jagged.Options().maxLength(0)), new double[6]);
    Tensor blocks = floats(s, 1, 2, 3, 4, 5);
    assertValues(Jagged.squareJaggedBmm(s, blocks, y, offsets, false, WHOLE), 21, 43, 500);
    assertValues(Jagged.squareJaggedBmm(s, blocks, y, offsets, true, WHOLE), 31, 42, 500);
  }

  @OnEachDevice
  void takesSoftmaxesAndReductionsWithTheirGradients(Context s) {
    Tensor offsets = ints(s, 0, 2, 2, 3);
    Tensor softmax = Jagged.softmax(s, floats(s, 0, (float) Math.log(3), 7), offsets, WHOLE);
    assertValues(softmax, 0.25, 0.75, 1);
    Tensor values = floats(s, 16, 0, 5);
    assertValues(Jagged.softmaxBackward(s, values, softmax, offsets, WHOLE), 3, -3, 0);
    assertValues(Jagged.reduce(s, values, offsets, Reduction.MEAN, WHOLE), 8, 0, 5);
    Tensor grad = floats(s, 6, 1, 9);
    assertValues(Jagged.reduceBackward(s, grad, values, offsets, Reduction.SUM, WHOLE), 6, 6, 9);
    assertValues(Jagged.reduceBackward(s, grad, values, offsets, Reduction.MAX, WHOLE), 6, 0, 9);
  }

  @OnEachDevice
  void movesRows(Context s) {
    Tensor mask = ints(s, 1, 0, 1, 0, 0, 1).reshape(2, 3);
    Tensor offsets = JaggedRows.maskToOffsets(s, mask, new JaggedRows.Options());
    Tensor values = floats(s, 1, 2, 3);
    var masked = new JaggedRows.PaddingOptions().mask(mask);
    Tensor padded = JaggedRows.toPadded(s, values, offsets, 3, -1, masked);
    assertValues(padded, 1, -1, 2, -1, -1, 3);
    assertValues(JaggedRows.fromPadded(s, padded, offsets, 0, masked), 1, 2, 3);
    assertValues(JaggedRows.fromPadded(s, padded, offsets, 4, new JaggedRows.PaddingOptions()), 1, -1, -1, 0);
    assertValues(JaggedRows.add(s, values, offsets, padded, new JaggedRows.ElementwiseOptions()), 2, 1, 2);
    var twoPositions = new JaggedRows.ElementwiseOptions().positions(2);
    assertValues(JaggedRows.multiply(s, values, offsets, padded, twoPositions), 1, -2, -3, 0);

    var selection = new JaggedRows.SelectOptions().indices(ints(s, 1, 0, 0)).starts(ints(s, 0, 1, 1)).maxLength(1);
    JaggedRows.Selected selected = JaggedRows.select(s, values, offsets, 0, selection);
    assertValues(selected.values(), 3, 2, 2);
    assertArrayEquals(new int[] {0, 1, 2, 3}, selected.offsets().toIntArray());
    assertValues(JaggedRows.selectBackward(s, selected.values(), offsets, selected.offsets(), 0, selection), 0, 4, 3);
    selected.close();
    assertThrows(IllegalStateException.class, selected.values()::toFloatArray);
    assertThrows(IllegalStateException.class, selected.offsets()::toIntArray);
  }

  @OnEachDevice
  void joinsSplitsAndBroadcasts(Context s) {
    Tensor x = floats(s, 1, 2, 3);
    Tensor xOffsets = ints(s, 0, 2, 3);
    Tensor y = floats(s, 10, 20);
    Tensor yOffsets = ints(s, 0, 1, 2);
    var joined = JaggedRows.concat(s, x, xOffsets, y, yOffsets, new JaggedRows.ConcatOptions());
    assertValues(joined.values(), 1, 2, 10, 3, 20);
    assertArrayEquals(new int[] {0, 3, 5}, joined.offsets().toIntArray());
    var parts = JaggedRows.split(s, joined.values(), xOffsets, yOffsets, 4, 0, new JaggedRows.SplitOptions());
    assertValues(parts.x(), 1, 2, 3, 0);
    assertValues(parts.y(), 10, 20);
    var tooFew = new JaggedRows.ConcatOptions().total(4);
    assertFault(s, "y_offsets[2] is 5", () -> JaggedRows.concat(s, x, xOffsets, y, yOffsets, tooFew));

    var options = new JaggedRows.ElementwiseOptions().broadcast(JaggedRows.Broadcast.PER_SEGMENT);
    assertValues(JaggedRows.add(s, x, xOffsets, y, options), 11, 12, 23);
    options.broadcast(JaggedRows.Broadcast.PER_ROW);
    assertValues(JaggedRows.multiply(s, floats(s, 1, 2, 3, 4).reshape(2, 2), yOffsets, y, options), 10, 20, 60, 80);
  }

  @OnEachDevice
  void aFaultInCountingASelectionGoesToItsStatus(Context s) {
    Tensor x = floats(s, 1, 2, 3);
    Tensor offsets = ints(s, 0, 3);
    Tensor status = Tensor.status(s);
    var options = new JaggedRows.SelectOptions().indices(ints(s, 1)).status(status);
    assertFails(FAULT, "indices[0] is 1", () -> JaggedRows.select(s, x, offsets, 0, options));
    assertFails(FAULT, "indices[0] is 1", status::checkStatus);
    assertValues(JaggedRows.select(s, x, offsets, 0, options.indices(null)).values(), 1, 2, 3);
    status.checkStatus();
  }

  @OnEachDevice
  void aSelectionThatFailsAfterCountingKeepsNoMemory(Context s) {
    try (Tensor x = Tensor.zeros(s, DType.INT8, 1 << 20); Tensor offsets = ints(s, 0, 1 << 20)) {
      var options = new JaggedRows.SelectOptions();
      JaggedRows.select(s, x, offsets, 0, options).close(); // The stream keeps its workspace.
      long used = s.allocator().statistics().usedBytes();
      s.allocator().setLimit(used + 1000);
      assertFails(OUT_OF_MEMORY, "1048576", () -> JaggedRows.select(s, x, offsets, 0, options));
      assertEquals(used, s.allocator().statistics().usedBytes());
    }
  }

  @OnEachDevice
  void namesTheCauseOfAnError(Context s) {
    Tensor x = floats(s, 1, 2, 3).reshape(3, 1);
    assertInvalid("offsets is float32", () -> JaggedRows.fromPadded(s, x, x, 0, new JaggedRows.PaddingOptions()));
    assertInvalid("maxLength is -1", () -> new Jagged.Options().maxLength(-1));
    assertFault(s, "offsets[1]", () -> Jagged.pairwiseBmm(s, x, x, ints(s, 0, 1 << 30), 0, WHOLE));
    var selection = new JaggedRows.SelectOptions().indices(ints(s, 1));
    assertFault(s, "indices[0] is 1", () -> JaggedRows.select(s, x, ints(s, 0, 3), 0, selection));
  }
}
