import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.stream.IntStream;
import serrate.TextModel;

/**
 * Compares sentences with an embedding model, on a GPU if there is one. The folder is a Hugging Face model's, such as a
 * download of sentence-transformers/all-MiniLM-L6-v2.
 */
public final class EmbedExample {
  private EmbedExample() {}

  private static double dot(float[] a, float[] b) {
    return IntStream.range(0, a.length).mapToDouble(i -> a[i] * b[i]).sum();
  }

  /** Prints the cosine of each pair, and with --vectors each sentence's vector too. */
  public static void main(String[] arguments) {
    boolean printsVectors = arguments.length > 0 && arguments[0].equals("--vectors");
    List<String> words = List.of(arguments).subList(printsVectors ? 1 : 0, arguments.length);
    if (words.size() < 2) {
      System.err.println("usage: EmbedExample [--vectors] FOLDER SENTENCE...");
      System.exit(2);
    }
    try (TextModel model = TextModel.load(Path.of(words.get(0)))) {
      List<String> sentences = words.subList(1, words.size());
      float[][] vectors = model.embed(sentences).vectors();

      System.out.println("device: " + model.info().device());
      for (int i = 0; i < vectors.length; i++) {
        float[] a = vectors[i];
        if (printsVectors) {
          System.out.println(Arrays.toString(a));
        }
        for (int j = 0; j < i; j++) {
          double cosine = dot(a, vectors[j]) / Math.sqrt(dot(a, a) * dot(vectors[j], vectors[j]));
          System.out.printf(Locale.ROOT, "%.4f  %s | %s%n", cosine, sentences.get(j), sentences.get(i));
        }
      }
    }
  }
}
