package serrate;

import java.util.concurrent.CountDownLatch;

/** A program that exits the JVM while other threads loop on open, run and close. */
final class ExitsUnderLoad {
  static final int STATUS = 42;

  private ExitsUnderLoad() {}

  public static void main(String[] arguments) throws InterruptedException {
    var path = DeviceInfo.Path.valueOf(arguments[0]);
    System.out.println("serrate " + Serrate.version());
    var running = new CountDownLatch(6);
    for (long tokens : new long[] {8, 8, 2048}) {
      new Thread(() -> {
        while (true) {
          try (Context context = Backends.open(path); Tensor x = Tensor.zeros(context, DType.FLOAT16, tokens, 4, 64)) {
            Attention.forward(context, x, x, x, new Attention.Options()).close();
          }
          running.countDown();
        }
      }).start();
    }
    running.await();
    System.exit(STATUS);
  }
}
