package serrate;

/** The buffer under a tensor and its views. */
final class Memory extends Resource {
  final Device device;
  final Buffer buffer;
  // The direct buffer that owns the memory, if one does.
  private Object keptAlive;
  private volatile WorkQueue lastQueue;

  Memory(WorkQueue queue, Buffer buffer, Object keptAlive) {
    this.device = queue.device;
    this.buffer = buffer;
    this.keptAlive = keptAlive;
    this.lastQueue = queue;
    device.retain();
  }

  void usedOn(WorkQueue queue) {
    lastQueue = queue;
  }

  /** Copies to the host after the work of the stream that used this memory last. */
  void download(long hostAddress, long address, long bytes) {
    WorkQueue queue = lastQueue;
    if (!queue.retain()) {
      queue.awaitDrained();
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

  @Override
  void free() {
    keptAlive = null;
    buffer.free();
    device.release();
  }
}
