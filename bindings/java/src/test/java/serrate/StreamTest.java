package serrate;

import static org.junit.jupiter.api.Assertions.assertTrue;
import static serrate.Support.assertClose;

import java.util.List;

class StreamTest {
  /** Copies new inputs over old ones, runs attention, and copies the result out. */
  private record Pipeline(Stream stream, SmallBatch old, SmallBatch fresh, Tensor out, Tensor copied) {
    static Pipeline on(Stream stream) throws InterruptedException {
      SmallBatch old = SmallBatch.of(stream, 1);
      var pipeline = new Pipeline(
          stream, old, SmallBatch.of(stream, 2), old.run(stream, null), Tensor.zeros(stream, DType.FLOAT32, 8, 2, 16));
      pipeline.copied.copyFrom(stream, pipeline.out);
      stream.synchronize();
      // Freeing memory waits for the device, so other tests' leftovers must be gone first.
      System.gc();
      Thread.sleep(150);
      return pipeline;
    }

    void enqueue() {
      old.x().copyFrom(stream, fresh.x());
      old.run(stream, out);
      copied.copyFrom(stream, out);
    }
  }

  @OnEachDevice(gpuOnly = true)
  void callsFollowTheCallersStreamWithoutWaiting(Context context) throws InterruptedException {
    try (Stream owner = context.newStream(); Stream wrapped = context.wrapStream(owner.handle())) {
      Pipeline pipeline = Pipeline.on(wrapped);
      assertTrue(CudaDriver.whileStalled(owner, pipeline::enqueue), "a call waited for the stream");
      assertClose(pipeline.fresh.expected(), pipeline.copied);
    }
  }

  @OnEachDevice(gpuOnly = true)
  void aGraphHoldsTheWholeCall(Context context) throws InterruptedException {
    Pipeline pipeline = Pipeline.on(context);
    CudaDriver.replay(context, pipeline::enqueue, () -> assertClose(pipeline.old.expected(), pipeline.out));
    assertClose(pipeline.fresh.expected(), pipeline.copied);
  }

  @OnEachDevice(gpuOnly = true)
  void memoryOutlivesTheWorkOnIt(Context context) throws InterruptedException {
    try (Stream stream = context.newStream()) {
      Pipeline pipeline = Pipeline.on(stream);
      CudaDriver.whileStalled(stream, pipeline::enqueue);
      for (Tensor input : List.of(pipeline.fresh.x(), pipeline.old.x(), pipeline.old.offsets())) {
        input.close();
        Tensor.zeros(context, input.dtype(), input.shape()); // Would take the same memory, if it were free.
      }
      assertClose(pipeline.fresh.expected(), pipeline.copied);
    }
  }
}
