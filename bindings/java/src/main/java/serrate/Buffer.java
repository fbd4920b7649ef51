package serrate;

/** A range of device memory. Its handle is 0 if the memory is somebody else's. */
record Buffer(long handle, long address, long bytes) {
  /** The library keeps the memory until the work enqueued so far has finished. */
  void free() {
    Native.serrateBufferDestroy(handle);
  }
}
