package serrate;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static serrate.Support.assertClose;

import java.util.List;

class StreamTest {
  /** Copies new inputs over old ones, runs attention, and copies the result out. */
  private record Pipeline(Stream stream, SmallBatch old, SmallBatch fresh, Tensor out, Tensor copied) {
    static Pipeline on(Context context, Stream stream) throws InterruptedException {
      SmallBatch old = SmallBatch.of(context, 1);
      var pipeline = new Pipeline(
          stream, old, SmallBatch.of(context, 2), old.run(stream, null), Tensor.zeros(stream, DType.FLOAT32, 8, 2, 16));
      pipeline.copied.copyFrom(stream, pipeline.out);
      old.run(stream, null).close(); // Leaves a block in the pool, since growing it may wait.
      stream.synchronize();
      // Freeing a context waits for the device, so other tests' leftovers must be gone first.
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
      Pipeline pipeline = Pipeline.on(context, wrapped);
      assertTrue(CudaDriver.whileStalled(owner, pipeline::enqueue), "a call waited for the stream");
      assertClose(pipeline.fresh.expected(), pipeline.copied);
    }
  }

  @OnEachDevice(gpuOnly = true)
  void aGraphHoldsTheWholeCall(Context context) throws InterruptedException {
    Pipeline pipeline = Pipeline.on(context, context);
    CudaDriver.replay(context, pipeline::enqueue, () -> assertClose(pipeline.old.expected(), pipeline.out));
    assertClose(pipeline.fresh.expected(), pipeline.copied);
  }

  @OnEachDevice(gpuOnly = true)
  void memoryOutlivesTheWorkOnIt(Context first) throws InterruptedException {
    for (Allocator.Kind kind : Allocator.Kind.values()) {
      try (Context context = Context.open(new Context.Options().cuda(first.device().index()).allocator(kind));
           Stream stream = context.newStream()) {
        Pipeline pipeline = Pipeline.on(context, stream);
        List<Tensor> inputs = List.of(pipeline.fresh.x(), pipeline.old.x(), pipeline.old.offsets());
        assertTrue(CudaDriver.whileStalled(stream, () -> {
          pipeline.enqueue();
          pipeline.old.run(stream, null).close();
          inputs.forEach(Tensor::close);
        }), "making or closing a tensor waited for the stream");
        // These would take the same memory, if it were free.
        inputs.forEach(input -> Tensor.zeros(context, input.dtype(), input.shape()));
        assertClose(pipeline.fresh.expected(), pipeline.copied);
      }
    }
  }

  @OnEachDevice
  void thePerThreadStreamIsRefused(Context context) {
    SerrateException refusal = assertThrows(SerrateException.class, () -> context.wrapStream(2));
    assertEquals(SerrateException.Code.INVALID_ARGUMENT, refusal.code());
    assertTrue(refusal.getMessage().contains("cudaStreamPerThread"), refusal.getMessage());
    for (long legacy : new long[] {0, 1}) {
      try (Stream wrapped = context.wrapStream(legacy)) {
        SmallBatch.of(wrapped, 1).verify(wrapped);
      }
    }
  }

  @OnEachDevice
  void aTensorOutlivesTheStreamThatWasWrapped(Context context) {
    SmallBatch batch;
    Tensor out;
    try (Stream owner = context.newStream(); Stream wrapped = context.wrapStream(owner.handle())) {
      batch = SmallBatch.of(wrapped, 1);
      out = batch.run(wrapped, null);
    }
    assertClose(batch.expected(), out);
    out.close();
    batch.verify(context);
  }
}
