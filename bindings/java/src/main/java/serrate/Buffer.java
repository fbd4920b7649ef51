package serrate;

/** A range of device memory. Its handle is 0 if the memory is somebody else's. */
record Buffer(long handle, long address, long bytes) {
  static Buffer of(long handle) {
    return new Buffer(handle, Native.serrateBufferAddress(handle), Native.serrateBufferSize(handle));
  }

  /** The memory is not reused before the work of the streams that the library knows of is done. */
  void free() {
    Native.serrateBufferDestroy(handle);
  }
}
