package serrate;

import java.util.ArrayList;
import java.util.List;

/** One use of a stream. It keeps the stream and its tensors alive until it is closed. */
final class Call implements AutoCloseable {
  final WorkQueue queue;
  private final List<Memory> held = new ArrayList<>();
  private final List<Tensor> made = new ArrayList<>();

  /** Throws if the stream is closed, or if its device has recorded a fault. */
  Call(Stream stream) {
    queue = stream.acquire();
    try {
      queue.device.poll();
    } catch (SerrateException fault) {
      queue.release();
      throw fault;
    }
  }

  static int flag(boolean value) {
    return value ? 1 : 0;
  }

  /** A number for a field in which 0 selects the default. */
  static double explicit(double value) {
    return value == 0 ? Double.MIN_NORMAL : value;
  }

  long context() {
    return queue.device.handle;
  }

  long stream() {
    return queue.handle;
  }

  /** Describes a tensor to the library. A null tensor is absent. */
  long[] use(Tensor tensor) {
    if (tensor == null) {
      return null;
    }
    Memory memory = tensor.acquire();
    held.add(memory);
    // The library refuses a tensor on another device, and that must not change where it is read.
    if (isHere(tensor)) {
      memory.usedOn(queue);
    }
    return tensor.descriptor;
  }

  /** Returns the address of a tensor, for the entries that cannot check its layout and device. */
  long useContiguous(Tensor tensor, String name) {
    tensor.layout.requireContiguous(name);
    useHere(tensor, name);
    return tensor.layout.address();
  }

  void useHere(Tensor tensor, String name) {
    if (!isHere(tensor)) {
      throw SerrateException.invalid("%s is on %s; the stream is on %s", name, tensor.device(), queue.device.info);
    }
    use(tensor);
  }

  /** Makes a tensor, which is freed again unless the call keeps its outputs. */
  Tensor empty(DType dtype, long... shape) {
    Layout layout = Layout.dense(dtype, shape);
    var tensor = new Tensor(new Memory(queue, queue.allocate(layout.bytes()), null), layout);
    made.add(tensor);
    return tensor;
  }

  void keepOutputs() {
    made.clear();
  }

  @Override
  public void close() {
    made.forEach(Tensor::close);
    held.forEach(Memory::release);
    queue.release();
  }

  private boolean isHere(Tensor tensor) {
    return tensor.device().isSameDeviceAs(queue.device.info);
  }
}
