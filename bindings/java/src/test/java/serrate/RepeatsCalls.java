package serrate;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;

/** A program that makes 100,000 calls and as many refused ones, and prints what each tenth adds to its memory. */
final class RepeatsCalls {
  static final int PERIODS = 10;
  static final int CALLS_IN_EACH = 10_000;

  private RepeatsCalls() {}

  private static long residentBytes() throws IOException {
    for (String line : Files.readAllLines(Path.of("/proc/self/status"))) {
      if (line.startsWith("RssAnon:")) {
        return 1024 * Long.parseLong(line.split("\\s+")[1]);
      }
    }
    throw new IOException("the system does not give RssAnon");
  }

  public static void main(String[] arguments) throws IOException {
    try (Context context = Backends.open(DeviceInfo.Path.valueOf(arguments[0]))) {
      Tensor x = Tensor.zeros(context, DType.FLOAT32, 8, 1, 16);
      Tensor wrong = Tensor.zeros(context, DType.INT32, 8, 1, 16);
      for (int period = 0; period < PERIODS; period++) {
        long before = residentBytes();
        for (int call = 0; call < CALLS_IN_EACH; call++) {
          Attention.forward(context, x, x, x, new Attention.Options()).close();
          Support.assertInvalid("q is int32", () -> Attention.forward(context, wrong, x, x, new Attention.Options()));
        }
        context.synchronize();
        System.out.println(residentBytes() - before);
      }
    }
  }
}
