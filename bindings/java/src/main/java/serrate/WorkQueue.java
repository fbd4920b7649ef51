package serrate;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/** The native side of a {@link Stream}, with its workspaces. */
final class WorkQueue extends Resource {
  private static final long CUDA_STREAM_PER_THREAD = 2;

  final Device device;
  final long handle;
  // The same, unless handle is wrapped. Then it is a stream that stands in for it at the allocator, and stays idle.
  private final long ownHandle;
  private final CompletableFuture<Void> drained = new CompletableFuture<>();
  // A call has a workspace to itself while it enqueues, and the stream's order makes it safe for the next call at once.
  private final Deque<Buffer> idleWorkspaces = new ArrayDeque<>();
  // Kept, because a captured graph may still name them.
  private final List<Buffer> outgrownWorkspaces = new ArrayList<>();

  private WorkQueue(Device device, long handle, long ownHandle) {
    this.device = device;
    this.handle = handle;
    this.ownHandle = ownHandle;
    device.retain();
  }

  static WorkQueue create(Device device) {
    long handle = createStream(device);
    return new WorkQueue(device, handle, handle);
  }

  static WorkQueue wrap(Device device, long handle) {
    if (handle == CUDA_STREAM_PER_THREAD) {
      throw SerrateException.invalid("handle is cudaStreamPerThread, which is another stream on each thread, and any "
          + "thread may use or close a Stream; wrap a stream from cudaStreamCreate");
    }
    return new WorkQueue(device, handle, createStream(device));
  }

  /** Where all pooled memory comes from. */
  Buffer allocate(long bytes) {
    long[] created = {0};
    Native.serrateAllocatorAllocate(device.allocator, bytes, ownHandle, created);
    Buffer buffer = Buffer.of(created[0]);
    try {
      if (handle != ownHandle) {
        Native.serrateStreamSynchronize(device.handle, ownHandle);
      }
      return buffer;
    } catch (SerrateException failure) {
      buffer.free();
      throw failure;
    }
  }

  /** Keeps a buffer that is about to be freed from being reused before this queue's work is done. */
  void recordUse(Buffer buffer) {
    try {
      Native.serrateBufferRecordStream(buffer.handle(), handle);
    } catch (SerrateException failure) {
      awaitWork();
    }
  }

  synchronized Buffer takeWorkspace(long bytes) {
    if (idleWorkspaces.isEmpty()) {
      return allocate(bytes);
    }
    long held = idleWorkspaces.peek().bytes();
    if (held >= bytes) {
      return idleWorkspaces.pop();
    }
    Buffer larger = grow(held, bytes);
    outgrownWorkspaces.add(idleWorkspaces.pop());
    return larger;
  }

  synchronized void giveBack(Buffer workspace) {
    idleWorkspaces.push(workspace);
  }

  void synchronize() {
    Native.serrateStreamSynchronize(device.handle, handle);
    device.poll();
  }

  /** Keeps the queue until its release and returns true, or else waits until its work has finished. */
  boolean retainOrDrain() {
    if (retain()) {
      return true;
    }
    drained.join();
    return false;
  }

  boolean isDrained() {
    return drained.isDone();
  }

  @Override
  void free() {
    awaitWork();
    drained.complete(null);
    idleWorkspaces.forEach(Buffer::free);
    outgrownWorkspaces.forEach(Buffer::free);
    ignoreFailure(() -> Native.serrateStreamDestroy(device.handle, ownHandle));
    device.release();
  }

  // Doubling bounds what is outgrown.
  private Buffer grow(long held, long needed) {
    try {
      return allocate(Math.max(needed, 2 * held));
    } catch (SerrateException tooMuch) {
      return allocate(needed);
    }
  }

  private void awaitWork() {
    ignoreFailure(() -> Native.serrateStreamSynchronize(device.handle, handle));
  }

  private static long createStream(Device device) {
    long[] handle = {0};
    Native.serrateStreamCreate(device.handle, handle);
    return handle[0];
  }

  private static void ignoreFailure(Runnable entry) {
    try {
      entry.run();
    } catch (SerrateException unheard) {
      // Nobody is left to hear of it, and CUDA repeats a lasting failure to the next call.
    }
  }
}
