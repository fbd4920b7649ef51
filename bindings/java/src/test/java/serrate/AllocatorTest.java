package serrate;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static serrate.SerrateException.Code.OUT_OF_MEMORY;

import java.lang.ref.Reference;
import org.junit.jupiter.api.Test;

class AllocatorTest {
  @OnEachDevice
  void tensorsComeFromTheAllocator(Context first) {
    for (Allocator.Kind kind : Allocator.Kind.values()) {
      var options = new Context.Options().allocator(kind).memoryLimit(3 << 20);
      Context context = Context.open(first.device().type() == DeviceInfo.Type.CPU ? options.cpu() : options.cuda(0));
      Allocator allocator = context.allocator();
      Tensor x = Tensor.zeros(context, DType.INT8, 2 << 20);
      Support.assertFails(OUT_OF_MEMORY, "a limit of 3145728", () -> Tensor.empty(context, DType.INT8, 2 << 20));
      try (Tensor outside = Tensor.unpooled(context, DType.INT8, 4 << 20)) {
        outside.clear(context);
        assertArrayEquals(new byte[4 << 20], outside.toByteArray());
      }
      allocator.setLimit(0);
      Tensor.empty(context, DType.INT8, 2 << 20).close();
      Allocator.Statistics counts = allocator.statistics();
      long reserved = kind == Allocator.Kind.CACHING ? 4 << 20 : counts.reservedBytes();
      assertEquals(new Allocator.Statistics(2 << 20, 4 << 20, reserved, 0, 1, 2), counts);
      x.close();
      allocator.trim(0);
      assertEquals(0, allocator.statistics().reservedBytes());
      context.close();
      assertThrows(IllegalStateException.class, allocator::statistics);
    }
    Support.assertInvalid("limit_bytes is -1", () -> Context.open(new Context.Options().cpu().memoryLimit(-1)));
  }

  @OnEachDevice
  void repeatedCallsReserveNoMoreMemory(Context context) {
    SmallBatch batch = SmallBatch.of(context, 1);
    batch.verify(context);
    Allocator.Statistics before = context.allocator().statistics();
    for (int call = 0; call < 50; call++) {
      batch.verify(context);
    }
    Allocator.Statistics after = context.allocator().statistics();
    assertEquals(before.reservedBytes(), after.reservedBytes());
    assertEquals(50, after.allocations() - before.allocations());
    Reference.reachabilityFence(batch);
  }

  @Test
  void aWorkspaceGrowsRightUpToTheLimit() {
    try (Context context = Context.open(new Context.Options().cpu().memoryLimit(2500)); var call = new Call(context)) {
      call.queue.giveBack(call.queue.takeWorkspace(1000));
      Buffer taken = call.queue.takeWorkspace(1500);
      call.queue.giveBack(taken);
      assertEquals(1500, taken.bytes());
    }
  }

  @OnEachDevice(gpuOnly = true)
  void recordedUseKeepsMemoryFromBeingReused(Context context) {
    try (Stream stream = context.newStream()) {
      Tensor x = Tensor.empty(context, DType.INT8, 1000);
      long address = x.address();
      CudaDriver.whileStalled(stream, () -> {
        x.recordUse(stream);
        x.close();
        assertNotEquals(address, Tensor.empty(context, DType.INT8, 1000).address());
      });
    }
  }
}
