package serrate;

/** The C context and its allocator, shared by the streams and the memory made from it. */
final class Device extends Resource {
  final long handle;
  final long allocator;
  final DeviceInfo info;

  Device(SerrateContextOptions options, Allocator.Kind kind, long limitBytes) {
    long[] created = {0};
    Native.serrateContextCreate(options, created);
    handle = created[0];
    try {
      info = DeviceInfo.filledBy(filled -> Native.serrateContextDescribe(created[0], filled));
      allocator = Allocator.create(handle, kind, limitBytes);
    } catch (RuntimeException failure) {
      Native.serrateContextDestroy(created[0]);
      throw failure;
    }
  }

  /** Throws the first fault that finished work has recorded. */
  void poll() {
    Native.serrateContextPollError(handle);
  }

  @Override
  void free() {
    Native.serrateAllocatorDestroy(allocator);
    Native.serrateContextDestroy(handle);
  }
}
