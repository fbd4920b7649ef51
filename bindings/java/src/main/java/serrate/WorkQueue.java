package serrate;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/** The native side of a {@link Stream}, with its workspaces. */
final class WorkQueue extends Resource {
  final Device device;
  final long handle;
  private final boolean ownsHandle;
  private final CompletableFuture<Void> drained = new CompletableFuture<>();
  // A call has a workspace to itself while it enqueues, and the stream's order makes it safe for the next call at once.
  private final Deque<Buffer> idleWorkspaces = new ArrayDeque<>();
  // Kept, because freeing would wait for the device, and a captured graph may still name them.
  private final List<Buffer> outgrownWorkspaces = new ArrayList<>();

  WorkQueue(Device device, long handle, boolean ownsHandle) {
    this.device = device;
    this.handle = handle;
    this.ownsHandle = ownsHandle;
    device.retain();
  }

  static WorkQueue create(Device device) {
    long[] handle = {0};
    Native.serrateStreamCreate(device.handle, handle);
    return new WorkQueue(device, handle[0], true);
  }

  /** Where all of this package's device memory comes from. */
  Buffer allocate(long bytes) {
    long[] buffer = {0};
    Native.serrateBufferCreate(device.handle, bytes, buffer);
    return new Buffer(buffer[0], Native.serrateBufferAddress(buffer[0]), Native.serrateBufferSize(buffer[0]));
  }

  synchronized Buffer takeWorkspace(long bytes) {
    if (idleWorkspaces.isEmpty()) {
      return allocate(bytes);
    }
    long held = idleWorkspaces.peek().bytes();
    if (held >= bytes) {
      return idleWorkspaces.pop();
    }
    Buffer larger = allocate(Math.max(bytes, 2 * held));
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

  /** Waits until a queue that can no longer be retained has finished its work. */
  void awaitDrained() {
    drained.join();
  }

  @Override
  void free() {
    ignoreFailure(() -> Native.serrateStreamSynchronize(device.handle, handle));
    drained.complete(null);
    idleWorkspaces.forEach(Buffer::free);
    outgrownWorkspaces.forEach(Buffer::free);
    if (ownsHandle) {
      ignoreFailure(() -> Native.serrateStreamDestroy(device.handle, handle));
    }
    device.release();
  }

  private static void ignoreFailure(Runnable entry) {
    try {
      entry.run();
    } catch (SerrateException unheard) {
      // Nobody is left to hear of it, and CUDA repeats a lasting failure to the next call.
    }
  }
}
