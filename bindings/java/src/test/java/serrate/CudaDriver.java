package serrate;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;

/** Stalls a stream and captures a graph. */
final class CudaDriver {
  static {
    System.loadLibrary("serrate_test_driver");
  }

  private CudaDriver() {}

  /** Runs enqueue while the stream is held up, and tells whether it returned without waiting for the stream. */
  static boolean whileStalled(Stream stream, Runnable enqueue) {
    assertEquals(0, stall(stream.handle()));
    enqueue.run();
    return resume(stream.handle()) != 0;
  }

  /** Captures what enqueue puts on the stream, runs between, and launches the graph. */
  static void replay(Stream stream, Runnable enqueue, Runnable between) {
    assertEquals(0, beginCapture(stream.handle()));
    enqueue.run();
    long graph = endCapture(stream.handle());
    assertNotEquals(0, graph);
    between.run();
    assertEquals(0, launchOnce(graph, stream.handle()));
  }

  private static native long stall(long stream);

  private static native long resume(long stream);

  private static native long beginCapture(long stream);

  private static native long endCapture(long stream);

  private static native long launchOnce(long graph, long stream);
}
