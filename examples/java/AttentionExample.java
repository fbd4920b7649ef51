import java.util.Locale;
import java.util.function.DoubleUnaryOperator;
import serrate.Attention;
import serrate.Context;
import serrate.Tensor;

/** Causal attention over three packed sequences, of 3, 0 and 5 tokens, on a GPU if there is one. */
public final class AttentionExample {
  private static final int TOKENS = 8;
  private static final int HEADS = 2;
  private static final int DIM = 4;

  private AttentionExample() {}

  public static void main(String[] arguments) {
    try (Context context = Context.open(); Tensor q = input(context, Math::sin);
         Tensor k = input(context, i -> Math.cos(2 * i)); Tensor v = input(context, i -> Math.sin(3 * i + 1));
         Tensor offsets = Tensor.of(context, new int[] {0, 3, 3, 8});
         Tensor out = Attention.forward(context, q, k, v, new Attention.Options().qOffsets(offsets).causal(true))) {
      System.out.println("device: " + context.device());
      for (int token = 0; token < TOKENS; token++) {
        System.out.print("token " + token + ":");
        for (float value : out.select(0, token).toFloatArray()) {
          System.out.printf(Locale.ROOT, " %.5f", value);
        }
        System.out.println();
      }
    }
  }

  private static Tensor input(Context context, DoubleUnaryOperator valueAt) {
    float[] data = new float[TOKENS * HEADS * DIM];
    for (int i = 0; i < data.length; i++) {
      data[i] = (float) valueAt.applyAsDouble(i);
    }
    return Tensor.of(context, data, TOKENS, HEADS, DIM);
  }
}
