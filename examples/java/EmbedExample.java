import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.IntStream;
import serrate.Context;
import serrate.DType;
import serrate.Model;
import serrate.Tensor;
import serrate.Tokenizer;

/**
 * Compares sentences with all-MiniLM-L6-v2, on a GPU if there is one. The first argument is a folder that holds
 * onnx/model.onnx and tokenizer.json of Xenova/all-MiniLM-L6-v2; the others are the sentences.
 */
public final class EmbedExample {
  private static final int MAX_TOKENS = 256; // The model's own limit.

  private EmbedExample() {}

  /** Returns the sum of each sentence's token states. */
  private static double[][] embed(Context context, Model model, Tokenizer.Tokens tokens) {
    long[] offsets = tokens.offsets();
    int batch = offsets.length - 1;
    int length = IntStream.range(0, batch).map(row -> (int) (offsets[row + 1] - offsets[row])).max().orElseThrow();
    long[] ids = new long[batch * length];
    long[] mask = new long[batch * length];
    for (int row = 0; row < batch; row++) {
      for (int position = 0; position < offsets[row + 1] - offsets[row]; position++) {
        ids[row * length + position] = tokens.ids()[(int) offsets[row] + position];
        mask[row * length + position] = 1;
      }
    }
    try (Tensor idTensor = Tensor.of(context, ids, batch, length);
         Tensor maskTensor = Tensor.of(context, mask, batch, length);
         Tensor types = Tensor.zeros(context, DType.INT64, batch, length);
         Tensor output =
             model.run(context, Map.of("input_ids", idTensor, "attention_mask", maskTensor, "token_type_ids", types))
                 .get("last_hidden_state")) {
      float[] states = output.toFloatArray();
      int width = (int) output.size(-1);
      double[][] sums = new double[batch][width];
      for (int i = 0; i < states.length; i++) {
        sums[i / width / length][i % width] += mask[i / width] * states[i];
      }
      return sums;
    }
  }

  private static double dot(double[] a, double[] b) {
    return IntStream.range(0, a.length).mapToDouble(i -> a[i] * b[i]).sum();
  }

  /** Prints the cosine of each pair. */
  public static void main(String[] arguments) {
    if (arguments.length < 3) {
      System.err.println("usage: EmbedExample FOLDER SENTENCE SENTENCE...");
      System.exit(2);
    }
    Path folder = Path.of(arguments[0]);
    List<String> sentences = List.of(arguments).subList(1, arguments.length);

    Path file = folder.resolve("onnx/model.onnx");
    Model.Options options = new Model.Options().zeroPadding(true); // Pooling reads real tokens only.
    try (Context context = Context.open(); Model model = Model.load(context, file, options);
         Tokenizer tokenizer = Tokenizer.load(folder.resolve("tokenizer.json"))) {
      System.out.println(
          "device: " + context.device() + "; fused attentions: " + model.operatorCounts().get("attention"));
      double[][] vectors = embed(context, model, tokenizer.encode(sentences, null, MAX_TOKENS));
      for (int i = 0; i < vectors.length; i++) {
        for (int j = 0; j < i; j++) {
          double cosine =
              dot(vectors[i], vectors[j]) / Math.sqrt(dot(vectors[i], vectors[i]) * dot(vectors[j], vectors[j]));
          System.out.printf(Locale.ROOT, "%.4f  %s | %s%n", cosine, sentences.get(j), sentences.get(i));
        }
      }
    }
  }
}
