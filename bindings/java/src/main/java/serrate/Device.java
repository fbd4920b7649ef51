package serrate;

/** The C context, shared by the streams and the memory made from it. */
final class Device extends Resource {
  final long handle;
  final DeviceInfo info;

  Device(SerrateContextOptions options) {
    long[] created = {0};
    Native.serrateContextCreate(options, created);
    handle = created[0];
    info = DeviceInfo.filledBy(filled -> Native.serrateContextDescribe(created[0], filled));
  }

  /** Throws the first fault that finished work has recorded. */
  void poll() {
    Native.serrateContextPollError(handle);
  }

  @Override
  void free() {
    Native.serrateContextDestroy(handle);
  }
}
