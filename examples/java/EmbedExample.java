import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import serrate.Context;
import serrate.DType;
import serrate.Model;
import serrate.Tensor;

/**
 * Compares sentences with all-MiniLM-L6-v2, on a GPU if there is one. The first argument is a folder that holds
 * onnx/model.onnx and vocab.txt of Xenova/all-MiniLM-L6-v2; the others are the sentences.
 */
public final class EmbedExample {
  private static final int MAX_TOKENS = 256; // The model's own limit.
  private static final Pattern WORD = Pattern.compile("[\\p{L}\\p{N}]+|\\S");

  private EmbedExample() {}

  /** BERT's WordPiece for English. It does not strip accents; a real program would use a tokenizer library. */
  private static List<Integer> tokenize(Map<String, Integer> vocabulary, String sentence) {
    List<Integer> ids = new ArrayList<>(List.of(vocabulary.get("[CLS]")));
    WORD.matcher(sentence.toLowerCase(Locale.ROOT))
        .results()
        .forEach(word -> ids.addAll(split(vocabulary, word.group())));
    ids.subList(Math.min(ids.size(), MAX_TOKENS - 1), ids.size()).clear();
    ids.add(vocabulary.get("[SEP]"));
    return ids;
  }

  private static List<Integer> split(Map<String, Integer> vocabulary, String word) {
    List<Integer> pieces = new ArrayList<>();
    for (int start = 0, end = word.length(); start < word.length(); end--) {
      if (end == start) {
        return List.of(vocabulary.get("[UNK]"));
      }
      Integer id = vocabulary.get((start == 0 ? "" : "##") + word.substring(start, end));
      if (id != null) {
        pieces.add(id);
        start = end;
        end = word.length() + 1;
      }
    }
    return pieces;
  }

  /** Returns the sum of each sentence's token states. */
  private static double[][] embed(Context context, Model model, List<List<Integer>> sentences) {
    int batch = sentences.size();
    int length = sentences.stream().mapToInt(List::size).max().orElseThrow();
    long[] ids = new long[batch * length];
    long[] mask = new long[batch * length];
    for (int row = 0; row < batch; row++) {
      for (int position = 0; position < sentences.get(row).size(); position++) {
        ids[row * length + position] = sentences.get(row).get(position);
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
  public static void main(String[] arguments) throws IOException {
    if (arguments.length < 3) {
      System.err.println("usage: EmbedExample FOLDER SENTENCE SENTENCE...");
      System.exit(2);
    }
    Path folder = Path.of(arguments[0]);
    List<String> sentences = List.of(arguments).subList(1, arguments.length);
    Map<String, Integer> vocabulary = new HashMap<>();
    Files.readAllLines(folder.resolve("vocab.txt")).forEach(piece -> vocabulary.put(piece, vocabulary.size()));

    Path file = folder.resolve("onnx/model.onnx");
    Model.Options options = new Model.Options().zeroPadding(true); // Pooling reads real tokens only.
    try (Context context = Context.open(); Model model = Model.load(context, file, options)) {
      System.out.println(
          "device: " + context.device() + "; fused attentions: " + model.operatorCounts().get("attention"));
      double[][] vectors = embed(context, model, sentences.stream().map(each -> tokenize(vocabulary, each)).toList());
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
