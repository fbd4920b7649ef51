package serrate;

import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.List;

/**
 * An array or buffer seen as elements of one type. Data on the heap passes through a direct buffer, chunk by chunk, so
 * the collector is never held up while a copy waits for the GPU.
 *
 * @param direct the data itself if it is a direct buffer, which needs no such stop; or else null
 */
record HostData(DType dtype, long length, Mover toChunk, Mover fromChunk, ByteBuffer direct) {
  interface Mover {
    /** Moves the elements from first on, to or from the start of the chunk. */
    void move(ByteBuffer chunk, int first, int count);
  }

  private static final int CHUNK_BYTES = 1 << 20;
  private static final int MAX_ARRAY_LENGTH = Integer.MAX_VALUE - 8;
  private static final ThreadLocal<ByteBuffer> CHUNK =
      ThreadLocal.withInitial(() -> ByteBuffer.allocateDirect(CHUNK_BYTES).order(ByteOrder.nativeOrder()));

  private HostData(DType dtype, long length, Mover toChunk, Mover fromChunk) {
    this(dtype, length, toChunk, fromChunk, null);
  }

  static HostData of(DType dtype, float[] data) {
    requireType(dtype, "float[]", DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16, DType.FLOAT64);
    if (dtype == DType.FLOAT32) {
      return new HostData(dtype, data.length,
          (chunk, first, count)
              -> chunk.asFloatBuffer().put(data, first, count),
          (chunk, first, count) -> chunk.asFloatBuffer().get(data, first, count));
    }
    Mover narrow = (chunk, first, count) -> {
      for (int i = 0; i < count; i++) {
        float value = data[first + i];
        if (dtype == DType.FLOAT64) {
          chunk.putDouble(8 * i, value);
        } else {
          chunk.putShort(2 * i, dtype == DType.FLOAT16 ? Float16.fromFloat(value) : BFloat16.fromFloat(value));
        }
      }
    };
    Mover widen = (chunk, first, count) -> {
      for (int i = 0; i < count; i++) {
        if (dtype == DType.FLOAT64) {
          data[first + i] = (float) chunk.getDouble(8 * i);
        } else {
          short bits = chunk.getShort(2 * i);
          data[first + i] = dtype == DType.FLOAT16 ? Float16.toFloat(bits) : BFloat16.toFloat(bits);
        }
      }
    };
    return new HostData(dtype, data.length, narrow, widen);
  }

  static HostData of(DType dtype, double[] data) {
    requireType(dtype, "double[]", DType.FLOAT64);
    return new HostData(dtype, data.length,
        (chunk, first, count)
            -> chunk.asDoubleBuffer().put(data, first, count),
        (chunk, first, count) -> chunk.asDoubleBuffer().get(data, first, count));
  }

  static HostData of(DType dtype, int[] data) {
    requireType(dtype, "int[]", DType.INT32);
    return new HostData(dtype, data.length,
        (chunk, first, count)
            -> chunk.asIntBuffer().put(data, first, count),
        (chunk, first, count) -> chunk.asIntBuffer().get(data, first, count));
  }

  static HostData of(DType dtype, long[] data) {
    requireType(dtype, "long[]", DType.INT64);
    return new HostData(dtype, data.length,
        (chunk, first, count)
            -> chunk.asLongBuffer().put(data, first, count),
        (chunk, first, count) -> chunk.asLongBuffer().get(data, first, count));
  }

  static HostData of(DType dtype, short[] data) {
    requireType(dtype, "short[]", DType.FLOAT16, DType.BFLOAT16);
    return new HostData(dtype, data.length,
        (chunk, first, count)
            -> chunk.asShortBuffer().put(data, first, count),
        (chunk, first, count) -> chunk.asShortBuffer().get(data, first, count));
  }

  static HostData of(DType dtype, byte[] data) {
    requireType(dtype, "byte[]", DType.INT8, DType.UINT8, DType.FLOAT8_E4M3);
    return of(dtype, ByteBuffer.wrap(data));
  }

  static HostData of(DType dtype, boolean[] data) {
    requireType(dtype, "boolean[]", DType.BOOL);
    Mover toBytes = (chunk, first, count) -> {
      for (int i = 0; i < count; i++) {
        chunk.put(i, (byte) Call.flag(data[first + i]));
      }
    };
    Mover fromBytes = (chunk, first, count) -> {
      for (int i = 0; i < count; i++) {
        data[first + i] = chunk.get(i) != 0;
      }
    };
    return new HostData(dtype, data.length, toBytes, fromBytes);
  }

  /** The buffer's remaining bytes. Its position does not move. */
  static HostData of(DType dtype, ByteBuffer buffer) {
    int size = dtype.bytes();
    if (size > 1 && buffer.order() != ByteOrder.nativeOrder()) {
      throw SerrateException.invalid("the buffer is %s; %s needs ByteOrder.nativeOrder()", buffer.order(), dtype);
    }
    ByteBuffer data = buffer.slice();
    if (data.remaining() % size != 0) {
      throw SerrateException.invalid(
          "the buffer has %d bytes left; %s needs a multiple of %d", data.remaining(), dtype, size);
    }
    Mover put = (chunk, first, count) -> chunk.put(0, data, first * size, count * size);
    Mover get = (chunk, first, count) -> data.put(first * size, chunk, 0, count * size);
    return new HostData(dtype, data.remaining() / size, put, get, data.isDirect() ? data : null);
  }

  static int arrayLength(long length, String what) {
    if (length > MAX_ARRAY_LENGTH) {
      throw SerrateException.unsupported(
          "the tensor has %d %s, more than an array holds; read it in parts, with narrow()", length, what);
    }
    return (int) length;
  }

  void requireLengthOf(Layout layout) {
    if (length != layout.elements()) {
      throw SerrateException.invalid(
          "the data has %d elements; the tensor (%s) has %d", length, layout, layout.elements());
    }
  }

  void upload(Call call, Tensor tensor) {
    requireLengthOf(tensor.layout);
    long address = call.useContiguous(tensor, "the tensor");
    forEachChunk(toChunk, null, (host, offset, bytes) -> {
      Native.serrateCopyToDevice(call.context(), address + offset, host, bytes, call.stream());
    });
  }

  void download(Tensor tensor) {
    Layout layout = tensor.layout;
    requireLengthOf(layout);
    Memory memory = tensor.acquire();
    try {
      if (layout.isContiguous()) {
        download(memory, layout.address());
        return;
      }
      byte[] span = new byte[arrayLength(layout.spanBytes(), "bytes between its ends")];
      of(DType.UINT8, span).download(memory, layout.address());
      var packed = ByteBuffer.allocate(arrayLength(layout.bytes(), "bytes")).order(ByteOrder.nativeOrder());
      gather(packed, span, layout, 0, 0);
      fromChunk.move(packed.clear(), 0, (int) length);
    } finally {
      memory.release();
    }
  }

  private void download(Memory memory, long address) {
    forEachChunk(null, fromChunk, (host, offset, bytes) -> memory.download(host, address + offset, bytes));
  }

  private interface Copy {
    void run(long hostAddress, long deviceOffset, long bytes);
  }

  private void forEachChunk(Mover before, Mover after, Copy copy) {
    int size = dtype.bytes();
    if (direct != null) {
      copy.run(Native.addressOf(direct), 0, length * size);
      Reference.reachabilityFence(direct);
      return;
    }
    ByteBuffer chunk = CHUNK.get();
    long chunkAddress = Native.addressOf(chunk);
    for (int first = 0, count; first < length; first += count) {
      count = (int) Math.min(CHUNK_BYTES / size, length - first);
      if (before != null) {
        before.move(chunk, first, count);
      }
      copy.run(chunkAddress, (long) first * size, (long) count * size);
      if (after != null) {
        after.move(chunk, first, count);
      }
    }
  }

  private static void gather(ByteBuffer packed, byte[] span, Layout layout, int axis, long element) {
    int size = layout.dtype().bytes();
    if (axis == layout.shape().length) {
      packed.put(span, (int) element * size, size);
    } else if (axis == layout.shape().length - 1 && layout.strides()[axis] == 1) {
      packed.put(span, (int) element * size, (int) layout.shape()[axis] * size);
    } else {
      for (long i = 0; i < layout.shape()[axis]; i++) {
        gather(packed, span, layout, axis + 1, element + i * layout.strides()[axis]);
      }
    }
  }

  private static void requireType(DType dtype, String array, DType... allowed) {
    if (!List.of(allowed).contains(dtype)) {
      throw SerrateException.invalid("dtype is %s; a %s stands for one of %s", dtype, array, Arrays.toString(allowed));
    }
  }
}
