package serrate;

import java.util.ArrayList;
import java.util.List;

/** The buffer under a tensor and its views. */
final class Memory extends Resource {
  final Device device;
  final Buffer buffer;
  // The direct buffer that owns the memory, if one does.
  private Object keptAlive;
  private volatile WorkQueue lastQueue;
  // Those that have used it, and may still have work.
  private final List<WorkQueue> queues = new ArrayList<>(1);

  Memory(WorkQueue queue, Buffer buffer, Object keptAlive) {
    this.device = queue.device;
    this.buffer = buffer;
    this.keptAlive = keptAlive;
    usedOn(queue);
    device.retain();
  }

  void usedOn(WorkQueue queue) {
    if (lastQueue == queue) {
      return;
    }
    synchronized (queues) {
      queues.removeIf(other -> other == queue || other.isDrained());
      queues.add(queue);
      lastQueue = queue;
    }
  }

  /** Copies to the host after the work of the stream that used this memory last. */
  void download(long hostAddress, long address, long bytes) {
    WorkQueue queue = lastQueue;
    if (!queue.retainOrDrain()) {
      download(device, 0, hostAddress, address, bytes);
      return;
    }
    try {
      download(queue.device, queue.handle, hostAddress, address, bytes);
    } finally {
      queue.release();
    }
  }

  private static void download(Device device, long stream, long hostAddress, long address, long bytes) {
    Native.serrateCopyToHost(device.handle, hostAddress, address, bytes, stream);
    device.poll();
  }

  // The library hears of the streams only now, because it must never hold one that its owner has destroyed.
  @Override
  void free() {
    keptAlive = null;
    queues.removeIf(queue -> buffer.handle() == 0 || !queue.retainOrDrain());
    queues.forEach(queue -> queue.recordUse(buffer));
    buffer.free();
    queues.forEach(WorkQueue::release);
    device.release();
  }
}
