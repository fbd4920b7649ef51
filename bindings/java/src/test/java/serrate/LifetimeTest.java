package serrate;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static serrate.Support.assertClose;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.function.Executable;

class LifetimeTest {
  private static Device deviceOf(Stream stream) {
    try (var call = new Call(stream)) {
      return call.queue.device;
    }
  }

  private static boolean isFreed(Resource resource) {
    if (!resource.retain()) {
      return true;
    }
    resource.release();
    return false;
  }

  private static void inThreads(int count, Callable<?> body) throws Exception {
    var threads = Executors.newFixedThreadPool(count);
    try {
      for (var result : threads.invokeAll(Collections.nCopies(count, body))) {
        result.get();
      }
    } finally {
      threads.shutdown();
    }
  }

  @OnEachDevice
  void useAfterCloseIsAnError(Context context) {
    SmallBatch batch = SmallBatch.of(context, 1);
    Stream stream = context.newStream();
    Tensor view = batch.x().select(0, 1);
    Tensor closedView = batch.x().select(0, 1);
    closedView.close();
    assertEquals("the tensor (float32 [2, 16]) is closed",
        assertThrows(IllegalStateException.class, closedView::toFloatArray).getMessage());
    assertArrayEquals(batch.x().narrow(0, 1, 1).toFloatArray(), view.toFloatArray());

    for (int twice = 0; twice < 2; twice++) {
      batch.x().close();
      stream.close();
    }
    List<Executable> uses = List.of(()
                                        -> batch.run(context, null),
        batch.x()::toFloatArray, view::toFloatArray, view::address,
        ()
            -> view.select(0, 0),
        ()
            -> view.clear(context),
        stream::synchronize, () -> Tensor.status(stream), () -> batch.offsets().clear(stream));
    uses.forEach(use -> assertThrows(IllegalStateException.class, use));
    context.close();
    assertThrows(IllegalStateException.class, context::newStream);
  }

  @OnEachDevice
  void thingsCloseInAnyOrder(Context first) throws Exception {
    var random = new Random(1);
    for (int trial = 0; trial < 30; trial++) {
      Context context = Backends.open(first.device().path());
      Device device = deviceOf(context);
      SmallBatch batch = SmallBatch.of(context, 1);
      Stream stream = context.newStream();
      Tensor out = batch.run(stream, null);
      List<AutoCloseable> open = new ArrayList<>(List.of(context, stream, batch.x(), batch.offsets(), out));
      while (!open.isEmpty()) {
        assertFalse(isFreed(device));
        open.remove(random.nextInt(open.size())).close();
        if (open.contains(out)) {
          assertClose(batch.expected(), out);
        }
        if (open.containsAll(List.of(stream, batch.x(), batch.offsets()))) {
          batch.verify(stream);
        }
      }
      assertTrue(isFreed(device));
    }
  }

  @OnEachDevice
  void aFailedCallFreesItsOutput(Context context) {
    Device device = deviceOf(context);
    try (Tensor x = Tensor.zeros(context, DType.INT32, 1, 1, 8)) {
      Support.assertInvalid("q is int32", () -> Attention.forward(context, x, x, x, new Attention.Options()));
    }
    context.close();
    assertTrue(isFreed(device));
  }

  private static Device abandonContext(DeviceInfo.Path path) {
    Context context = Backends.open(path);
    SmallBatch.of(context, 1).run(context.newStream(), null);
    return deviceOf(context);
  }

  @OnEachDevice
  void theCollectorClosesWhatIsLeftOpen(Context context) throws InterruptedException {
    Device device = abandonContext(context.device().path());
    for (int round = 0; round < 500 && !isFreed(device); round++) {
      System.gc();
      Thread.sleep(20);
    }
    assertTrue(isFreed(device));
  }

  @OnEachDevice
  void inputsSurviveCollectionDuringTheCall(Context context) {
    SmallBatch batch = SmallBatch.of(context, 1);
    float[] data = batch.x().toFloatArray();
    double[] expected = new double[100 * data.length];
    Arrays.setAll(expected, i -> batch.expected()[i % data.length]);
    Tensor out = Tensor.empty(context, DType.FLOAT32, 100, 8, 2, 16);
    var collector = Executors.newSingleThreadScheduledExecutor();
    collector.scheduleWithFixedDelay(System::gc, 0, 25, TimeUnit.MILLISECONDS);
    try {
      for (int round = 0; round < 100; round++) {
        out.clear(context);
        for (int call = 0; call < 100; call++) {
          // The view's owner is out of reach before the call has even begun.
          Tensor x = Tensor.of(context, data).reshape(8, 2, 16);
          new SmallBatch(x, batch.offsets(), null).run(context, out.select(0, call));
        }
        assertClose(expected, out);
      }
    } finally {
      collector.shutdown();
    }
  }

  @OnEachDevice
  void threadsShareAContext(Context context) throws Exception {
    var seeds = new AtomicInteger();
    inThreads(32, () -> {
      SmallBatch batch = SmallBatch.of(context, seeds.incrementAndGet());
      for (int call = 0; call < 20; call++) {
        Thread.yield();
        batch.verify(context);
      }
      return null;
    });
  }

  @OnEachDevice
  void closingUnderRunningCallsIsSafe(Context first) throws Exception {
    for (int trial = 0; trial < 20; trial++) {
      Context context = Backends.open(first.device().path());
      Device device = deviceOf(context);
      SmallBatch batch = SmallBatch.of(context, 1);
      List<AutoCloseable> things = List.of(context, batch.x(), batch.offsets());
      AutoCloseable victim = things.get(trial % things.size());
      var calls = new AtomicInteger();
      inThreads(4, () -> assertThrows(IllegalStateException.class, () -> {
        while (true) {
          batch.verify(context);
          if (calls.incrementAndGet() == 10) {
            victim.close();
          }
        }
      }));
      for (AutoCloseable thing : things) {
        thing.close();
      }
      assertTrue(isFreed(device));
    }
  }

  @OnEachDevice
  void aStreamReusesItsWorkspace(Context context) {
    try (var call = new Call(context)) {
      Buffer first = call.queue.takeWorkspace(1000);
      Buffer second = call.queue.takeWorkspace(1000);
      assertNotEquals(first.address(), second.address());
      call.queue.giveBack(second);
      call.queue.giveBack(first);
      var distinct = new HashSet<Buffer>();
      for (long bytes = 0; bytes <= 1 << 20; bytes += 256) {
        Buffer taken = call.queue.takeWorkspace(bytes);
        assertTrue(taken.bytes() >= bytes);
        distinct.add(taken);
        call.queue.giveBack(taken);
      }
      assertEquals(12, distinct.size());
    }
  }
}
