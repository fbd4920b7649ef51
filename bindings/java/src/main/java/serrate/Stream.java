package serrate;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;

/**
 * A queue of work on a device, which runs in order. On the CPU each call returns when its work is done, and calls from
 * different threads run side by side. Call {@link #synchronize()} before giving a tensor to another stream.
 */
public sealed class Stream implements AutoCloseable permits Context {
  private final WorkQueue queue;
  private final Cleaner.Cleanable cleanable;

  Stream(WorkQueue queue) {
    this.queue = queue;
    this.cleanable = queue.closeWith(this);
  }

  /** Describes the stream's device. */
  public final DeviceInfo device() {
    return queue.device.info;
  }

  /** Returns the cudaStream_t, for other CUDA code. It is valid until the stream is closed, and 0 on the CPU. */
  public final long handle() {
    return queue.handle;
  }

  /** Waits for the work enqueued so far, and throws any fault that the device has found. */
  public final void synchronize() {
    acquire();
    synchronizeAndRelease();
  }

  /** Waits like {@link #synchronize()}, and frees the stream and its workspaces. Running calls finish first. */
  @Override
  public final void close() {
    if (queue.acquire()) {
      cleanable.clean();
      synchronizeAndRelease();
    }
  }

  /** Keeps the queue until its release. */
  final WorkQueue acquire() {
    boolean isOpen = queue.acquire();
    Reference.reachabilityFence(this);
    if (!isOpen) {
      throw new IllegalStateException(this instanceof Context ? "the context is closed" : "the stream is closed");
    }
    return queue;
  }

  private void synchronizeAndRelease() {
    try {
      queue.synchronize();
    } finally {
      queue.release();
    }
  }
}
