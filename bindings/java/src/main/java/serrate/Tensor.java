package serrate;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.ReadOnlyBufferException;
import java.util.function.BiConsumer;
import java.util.function.BiFunction;

/**
 * An array on a device, with up to 8 axes. It either owns its memory or is a view of a tensor that does.
 *
 * <p>Host data is in row-major order, and has exactly the tensor's number of elements. {@code of} without a shape makes
 * one axis. {@code of} and {@code write} copy in stream order, into a contiguous tensor, and the data may be reused on
 * return. Reading takes any strides, and waits for the stream that used the tensor last. A {@link ByteBuffer} must be
 * in native byte order; its position does not move. Axis -1 is the last.
 */
public final class Tensor implements AutoCloseable {
  final Layout layout;
  final long[] descriptor;
  private final Memory memory;
  // The tensor that owns the memory, which a view keeps from being collected.
  private final Tensor owner;
  private final Cleaner.Cleanable cleanable;
  private volatile boolean isViewClosed;

  Tensor(Memory memory, Layout dense) {
    this(memory, dense.at(memory.buffer.address()), null);
  }

  private Tensor(Memory memory, Layout layout, Tensor owner) {
    this.layout = layout;
    this.descriptor = layout.describe(memory.device.info);
    this.memory = memory;
    this.owner = owner == null ? this : owner;
    this.cleanable = owner == null ? memory.closeWith(this) : () -> isViewClosed = true;
  }

  /** Makes a row-major tensor whose elements are not set. */
  public static Tensor empty(Stream stream, DType dtype, long... shape) {
    return filled(stream, dtype, shape, (call, tensor) -> {});
  }

  /**
   * Is {@link #empty} with an allocation of its own, outside the pool's rounding, limit and statistics. It suits large
   * weights and CUDA IPC. Closing it waits for the device.
   */
  public static Tensor unpooled(Stream stream, DType dtype, long... shape) {
    Layout layout = Layout.dense(dtype, shape);
    try (var call = new Call(stream)) {
      long[] created = {0};
      Native.serrateBufferCreate(call.context(), layout.bytes(), created);
      return new Tensor(new Memory(call.queue, Buffer.of(created[0]), null), layout);
    }
  }

  /** Makes a row-major tensor of zeros. */
  public static Tensor zeros(Stream stream, DType dtype, long... shape) {
    return filled(stream, dtype, shape, (call, tensor) -> tensor.clear(call));
  }

  /** Makes a tensor for {@link CallOptions#status(Tensor)}, to be read by {@link #checkStatus()}. */
  public static Tensor status(Stream stream) {
    return zeros(stream, DType.INT64, Native.SERRATE_STATUS_SIZE);
  }

  /** Makes a float32 tensor with a copy of the data. */
  public static Tensor of(Stream stream, float[] data, long... shape) {
    return of(stream, HostData.of(DType.FLOAT32, data), shape);
  }

  /** Makes a float64 tensor with a copy of the data. */
  public static Tensor of(Stream stream, double[] data, long... shape) {
    return of(stream, HostData.of(DType.FLOAT64, data), shape);
  }

  /** Makes an int32 tensor with a copy of the data. */
  public static Tensor of(Stream stream, int[] data, long... shape) {
    return of(stream, HostData.of(DType.INT32, data), shape);
  }

  /** Makes an int64 tensor with a copy of the data. */
  public static Tensor of(Stream stream, long[] data, long... shape) {
    return of(stream, HostData.of(DType.INT64, data), shape);
  }

  /** Makes a bool tensor with a copy of the data. */
  public static Tensor of(Stream stream, boolean[] data, long... shape) {
    return of(stream, HostData.of(DType.BOOL, data), shape);
  }

  /** Makes a tensor of any floating-point type with a rounded copy of the data. */
  public static Tensor of(Stream stream, DType dtype, float[] data, long... shape) {
    return of(stream, HostData.of(dtype, data), shape);
  }

  /** Makes a float16 or bfloat16 tensor with a copy of these bits. */
  public static Tensor of(Stream stream, DType dtype, short[] data, long... shape) {
    return of(stream, HostData.of(dtype, data), shape);
  }

  /** Makes an int8 or uint8 tensor with a copy of the data. */
  public static Tensor of(Stream stream, DType dtype, byte[] data, long... shape) {
    return of(stream, HostData.of(dtype, data), shape);
  }

  /** Makes a tensor with a copy of the buffer's remaining bytes. */
  public static Tensor of(Stream stream, DType dtype, ByteBuffer data, long... shape) {
    return of(stream, HostData.of(dtype, data), shape);
  }

  /** Shares the remaining bytes of a writable direct buffer, without a copy. The stream must be the CPU's. */
  public static Tensor wrap(Stream stream, DType dtype, ByteBuffer buffer, long... shape) {
    if (stream.device().type() != DeviceInfo.Type.CPU) {
      throw SerrateException.unsupported("the stream is on %s; only the CPU can share a buffer", stream.device());
    }
    HostData data = HostData.of(dtype, buffer);
    if (data.direct() == null || buffer.isReadOnly()) {
      throw SerrateException.invalid("the buffer is %s; it must be direct and writable", buffer);
    }
    Layout layout = Layout.dense(dtype, shapeOrLength(shape, data));
    data.requireLengthOf(layout);
    return wrap(stream, Native.addressOf(data.direct()), layout, data.direct());
  }

  /**
   * Describes row-major memory on the stream's device that other code owns, without a copy. The memory must outlive the
   * tensor and the work on it.
   */
  public static Tensor wrapMemory(Stream stream, DType dtype, long address, long... shape) {
    return wrap(stream, address, Layout.dense(dtype, shape), null);
  }

  /** Returns the type of the elements. */
  public DType dtype() {
    return layout.dtype();
  }

  /** Describes the device that holds the memory. */
  public DeviceInfo device() {
    return memory.device.info;
  }

  /** Returns the number of axes. */
  public int rank() {
    return layout.shape().length;
  }

  /** Returns the size of each axis. */
  public long[] shape() {
    return layout.shape().clone();
  }

  /** Returns each axis's step, in elements. */
  public long[] strides() {
    return layout.strides().clone();
  }

  /** Returns the size of an axis. */
  public long size(int axis) {
    return layout.shape()[layout.axisIndex(axis)];
  }

  /** Returns the number of elements. */
  public long elements() {
    return layout.elements();
  }

  /** Tells whether the elements are in row-major order with no gaps. */
  public boolean isContiguous() {
    return layout.isContiguous();
  }

  /** Returns the first element's address on its device, for other native code. It is valid while the tensor is. */
  public long address() {
    requireOpen();
    return layout.address();
  }

  /**
   * Declares that other code enqueues work on {@link #address()} in this stream, so that the memory is not reused
   * before that work is done. This package's own calls need no such record.
   */
  public void recordUse(Stream stream) {
    try (var call = new Call(stream)) {
      call.useHere(this, "the tensor");
    }
  }

  /** Returns a view of a contiguous tensor with another shape. */
  public Tensor reshape(long... shape) {
    return view(layout.reshape(shape));
  }

  /** Returns a view of {@code length} entries along an axis, from {@code start} on. */
  public Tensor narrow(int axis, long start, long length) {
    return view(layout.narrow(axis, start, length));
  }

  /** Returns a view of one entry along an axis, without that axis. */
  public Tensor select(int axis, long entry) {
    return view(layout.select(axis, entry));
  }

  /** Returns a view with two axes exchanged. */
  public Tensor transpose(int axis, int other) {
    return view(layout.transpose(axis, other));
  }

  /**
   * Returns any view that lies within this tensor's memory. It starts {@code offset} elements after this tensor does.
   * Strides count elements, and 0 repeats an input along its axis.
   */
  public Tensor strided(long offset, long[] shape, long[] strides) {
    return view(layout.strided(memory.buffer, offset, shape, strides));
  }

  /** Writes a tensor of any floating-point type. */
  public void write(Stream stream, float[] data) {
    write(stream, HostData.of(dtype(), data));
  }

  /** Writes a float64 tensor. */
  public void write(Stream stream, double[] data) {
    write(stream, HostData.of(dtype(), data));
  }

  /** Writes an int32 tensor. */
  public void write(Stream stream, int[] data) {
    write(stream, HostData.of(dtype(), data));
  }

  /** Writes an int64 tensor. */
  public void write(Stream stream, long[] data) {
    write(stream, HostData.of(dtype(), data));
  }

  /** Writes a float16 or bfloat16 tensor, as bits. */
  public void write(Stream stream, short[] data) {
    write(stream, HostData.of(dtype(), data));
  }

  /** Writes an int8 or uint8 tensor. */
  public void write(Stream stream, byte[] data) {
    write(stream, HostData.of(dtype(), data));
  }

  /** Writes a bool tensor. */
  public void write(Stream stream, boolean[] data) {
    write(stream, HostData.of(dtype(), data));
  }

  /** Writes the buffer's remaining bytes. */
  public void write(Stream stream, ByteBuffer data) {
    write(stream, HostData.of(dtype(), data));
  }

  /** Enqueues a copy from a tensor of this type and length. Both must be contiguous, and on the stream's device. */
  public void copyFrom(Stream stream, Tensor source) {
    if (source.dtype() != dtype() || source.elements() != elements()) {
      throw SerrateException.invalid(
          "the tensor is %s and source is %s; types and lengths must be equal", this, source);
    }
    try (var call = new Call(stream)) {
      Native.serrateCopyOnDevice(call.context(), call.useContiguous(this, "the tensor"),
          call.useContiguous(source, "source"), layout.bytes(), call.stream());
    }
  }

  /** Enqueues setting a contiguous tensor to zeros. */
  public void clear(Stream stream) {
    try (var call = new Call(stream)) {
      clear(call);
    }
  }

  /** Reads a tensor of any floating-point type. */
  public float[] toFloatArray() {
    return readInto(new float[arrayLength()], HostData::of);
  }

  /** Reads a float64 tensor. */
  public double[] toDoubleArray() {
    return readInto(new double[arrayLength()], HostData::of);
  }

  /** Reads an int32 tensor. */
  public int[] toIntArray() {
    return readInto(new int[arrayLength()], HostData::of);
  }

  /** Reads an int64 tensor. */
  public long[] toLongArray() {
    return readInto(new long[arrayLength()], HostData::of);
  }

  /** Reads a float16 or bfloat16 tensor, as bits. */
  public short[] toShortArray() {
    return readInto(new short[arrayLength()], HostData::of);
  }

  /** Reads an int8 or uint8 tensor. */
  public byte[] toByteArray() {
    return readInto(new byte[arrayLength()], HostData::of);
  }

  /** Reads a bool tensor. */
  public boolean[] toBooleanArray() {
    return readInto(new boolean[arrayLength()], HostData::of);
  }

  /** Reads into the buffer's remaining bytes. */
  public void read(ByteBuffer destination) {
    if (destination.isReadOnly()) {
      throw new ReadOnlyBufferException();
    }
    HostData.of(dtype(), destination).download(this);
  }

  /** Waits for the operation that was given this tensor as its status, and throws its fault. */
  public void checkStatus() {
    if (dtype() != DType.INT64 || elements() != Native.SERRATE_STATUS_SIZE) {
      throw SerrateException.invalid("the tensor is %s; a status comes from Tensor.status()", this);
    }
    ByteBuffer copy = ByteBuffer.allocateDirect((int) layout.bytes()).order(ByteOrder.nativeOrder());
    read(copy);
    try {
      Native.serrateStatusError(Native.addressOf(copy));
    } finally {
      Reference.reachabilityFence(copy);
    }
  }

  /**
   * Frees the memory once the work on it has finished, and so closes this tensor's views too. Closing a view, which is
   * never needed, affects no other tensor.
   */
  @Override
  public void close() {
    cleanable.clean();
  }

  @Override
  public String toString() {
    return layout.toString();
  }

  /** Keeps the memory until its release. */
  Memory acquire() {
    boolean isOpen = !isViewClosed && memory.acquire();
    Reference.reachabilityFence(owner);
    if (!isOpen) {
      throw closed();
    }
    return memory;
  }

  private static Tensor of(Stream stream, HostData data, long[] shape) {
    return filled(stream, data.dtype(), shapeOrLength(shape, data), data::upload);
  }

  private static Tensor filled(Stream stream, DType dtype, long[] shape, BiConsumer<Call, Tensor> fill) {
    try (var call = new Call(stream)) {
      Tensor tensor = call.empty(dtype, shape);
      fill.accept(call, tensor);
      call.keepOutputs();
      return tensor;
    }
  }

  private static Tensor wrap(Stream stream, long address, Layout layout, Object keptAlive) {
    if ((address == 0 && layout.elements() > 0) || address % layout.dtype().bytes() != 0) {
      throw SerrateException.invalid("address is %#x; it must be memory aligned for %s", address, layout.dtype());
    }
    try (var call = new Call(stream)) {
      return new Tensor(new Memory(call.queue, new Buffer(0, address, layout.bytes()), keptAlive), layout);
    }
  }

  private static long[] shapeOrLength(long[] shape, HostData data) {
    return shape.length == 0 ? new long[] {data.length()} : shape;
  }

  private void write(Stream stream, HostData data) {
    try (var call = new Call(stream)) {
      data.upload(call, this);
    }
  }

  private <A> A readInto(A array, BiFunction<DType, A, HostData> asHostData) {
    asHostData.apply(dtype(), array).download(this);
    return array;
  }

  private void clear(Call call) {
    Native.serrateFill(call.context(), call.useContiguous(this, "the tensor"), 0, layout.bytes(), call.stream());
  }

  private Tensor view(Layout viewLayout) {
    requireOpen();
    return new Tensor(memory, viewLayout, owner);
  }

  private int arrayLength() {
    return HostData.arrayLength(elements(), "elements");
  }

  private void requireOpen() {
    boolean isClosed = isViewClosed || memory.isClosed();
    Reference.reachabilityFence(owner);
    if (isClosed) {
      throw closed();
    }
  }

  private IllegalStateException closed() {
    return new IllegalStateException("the tensor (" + this + ") is closed");
  }
}
