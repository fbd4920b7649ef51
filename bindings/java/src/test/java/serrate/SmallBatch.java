package serrate;

import java.util.List;
import serrate.AttentionReference.Sequence;

/** Self-attention over lengths 3, 0 and 5, with its right result. */
record SmallBatch(Tensor x, Tensor offsets, double[] expected) {
  static SmallBatch of(Stream stream, long seed) {
    Tensor x = Support.randomTensor(stream, seed, DType.FLOAT32, 8, 2, 16);
    var sequences = List.of(new Sequence(0, 3, 0, 3), new Sequence(3, 5, 3, 5));
    var batch = new SmallBatch(
        x, Support.ints(stream, 0, 3, 3, 8), AttentionReference.of(x, x, x, sequences, (dot, at) -> dot / 4).out());
    stream.synchronize();
    return batch;
  }

  Tensor run(Stream stream, Tensor out) {
    return Attention.forward(stream, x, x, x, new Attention.Options().qOffsets(offsets).out(out));
  }

  void verify(Stream stream) {
    try (Tensor out = run(stream, null)) {
      Support.assertClose(expected, out);
    }
  }
}
