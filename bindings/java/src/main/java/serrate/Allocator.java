package serrate;

import java.util.function.Consumer;
import java.util.function.LongConsumer;

/**
 * The pool that a context's tensors and workspaces come from. They are made and closed in stream order, without waiting
 * for the device. Its methods need the context to be open.
 */
public final class Allocator {
  /** How memory is pooled. */
  public enum Kind {
    /** Keeps freed blocks for later tensors of a similar size. */
    CACHING(Native.SERRATE_ALLOCATOR_CACHING),
    /** A cudaMallocAsync pool. On the CPU it keeps nothing. */
    DRIVER(Native.SERRATE_ALLOCATOR_DRIVER);

    final int value;

    Kind(int value) {
      this.value = value;
    }
  }

  /**
   * What an allocator holds.
   *
   * @param usedBytes the sizes of the live buffers, summed
   * @param peakUsedBytes the most that usedBytes has been
   * @param reservedBytes held from the device: live buffers, their rounding, and what is kept for reuse
   * @param limitBytes 0 if there is no limit
   * @param liveBuffers tensors and workspaces, leaving out empty ones
   * @param allocations buffers handed out so far
   */
  public record Statistics(
      long usedBytes, long peakUsedBytes, long reservedBytes, long limitBytes, long liveBuffers, long allocations) {
    static Statistics filledBy(Consumer<SerrateAllocatorStatistics> entry) {
      try (var counts = new SerrateAllocatorStatistics()) {
        entry.accept(counts);
        return new Statistics(counts.getUsedBytes(), counts.getPeakUsedBytes(), counts.getReservedBytes(),
            counts.getLimitBytes(), counts.getLiveBuffers(), counts.getAllocations());
      }
    }
  }

  private final Context context;

  Allocator(Context context) {
    this.context = context;
  }

  /** Returns what the allocator holds now. */
  public Statistics statistics() {
    return Statistics.filledBy(counts -> withHandle(handle -> Native.serrateAllocatorDescribe(handle, counts)));
  }

  /**
   * Gives kept memory back to the device until at most {@code keepBytes} are reserved, or none is left to give. It
   * waits for the work that used that memory.
   */
  public void trim(long keepBytes) {
    withHandle(handle -> Native.serrateAllocatorTrim(handle, keepBytes));
  }

  /**
   * Sets the most that live buffers may total; 0 lifts the limit. Beyond it, calls fail with {@link
   * SerrateException.Code#OUT_OF_MEMORY}, and the context stays usable.
   */
  public void setLimit(long bytes) {
    withHandle(handle -> Native.serrateAllocatorSetLimit(handle, bytes));
  }

  static long create(long context, Kind kind, long limitBytes) {
    try (var options = new SerrateAllocatorOptions()) {
      options.setKind(kind.value);
      options.setLimitBytes(limitBytes);
      long[] created = {0};
      Native.serrateAllocatorCreate(context, options, created);
      return created[0];
    }
  }

  private void withHandle(LongConsumer entry) {
    try (var call = new Call(context)) {
      entry.accept(call.queue.device.allocator);
    }
  }
}
