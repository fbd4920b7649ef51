package serrate;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;

/** The host tensors of one call on texts. They need no context, stream or cleaner, so calls share nothing. */
final class Scratch implements AutoCloseable {
  /** Texts as the library takes them, in the form of {@link Layout#describe}. */
  record Packed(long[] bytes, long[] offsets) {}

  private static final int MOST_BYTES = 1 << 30;

  private final List<Long> addresses = new ArrayList<>();

  /** Makes a row-major tensor whose elements are not set. */
  long[] empty(DType dtype, long... shape) {
    Layout layout = Layout.dense(dtype, shape);
    long address = Native.allocateHost(layout.bytes());
    if (address == 0) {
      throw new OutOfMemoryError("the host has no room for " + layout);
    }
    addresses.add(address);
    return layout.at(address).describe(DeviceInfo.Type.CPU, 0);
  }

  long[] text(String name, String text) {
    byte[] encoded = encode(text, name, -1);
    long[] tensor = empty(DType.UINT8, encoded.length);
    bytesOf(tensor).put(encoded);
    return tensor;
  }

  /** Lays the texts from first to end one after another. */
  Packed pack(String name, String[] texts, int first, int end) {
    byte[][] encoded = new byte[end - first][];
    long[] ends = new long[encoded.length + 1];
    for (int i = 0; i < encoded.length; i++) {
      encoded[i] = encode(texts[first + i], name, first + i);
      ends[i + 1] = ends[i] + encoded[i].length;
      if (ends[i + 1] > MOST_BYTES) {
        throw SerrateException.unsupported("the %s have over 1 GiB; give them in parts", name);
      }
    }
    var packed = new Packed(empty(DType.UINT8, ends[encoded.length]), empty(DType.INT64, ends.length));
    ByteBuffer bytes = bytesOf(packed.bytes);
    for (byte[] text : encoded) {
      bytes.put(text);
    }
    bytesOf(packed.offsets).asLongBuffer().put(ends);
    return packed;
  }

  @Override
  public void close() {
    addresses.forEach(Native::freeHost);
  }

  static int[] toInts(long[] tensor) {
    var values = bytesOf(tensor).asIntBuffer();
    int[] copy = new int[values.remaining()];
    values.get(copy);
    return copy;
  }

  static long[] toLongs(long[] tensor) {
    var values = bytesOf(tensor).asLongBuffer();
    long[] copy = new long[values.remaining()];
    values.get(copy);
    return copy;
  }

  /** Copies a float32 matrix, which may be larger than one buffer can be. */
  static float[][] toRows(long[] tensor) {
    long[] shape = Layout.shapeIn(tensor);
    float[][] rows = new float[Math.toIntExact(shape[0])][(int) shape[1]];
    long rowBytes = shape[1] * Float.BYTES;
    for (int row = 0; row < rows.length;) {
      var values = view(tensor[0] + row * rowBytes, Math.min(rows.length - row, MOST_BYTES / rowBytes) * rowBytes)
                       .asFloatBuffer();
      while (values.hasRemaining()) {
        values.get(rows[row++]);
      }
    }
    return rows;
  }

  // The memory of a tensor of one axis.
  private static ByteBuffer bytesOf(long[] tensor) {
    return view(tensor[0], tensor[Layout.SHAPE_FIELD] * Layout.dtypeIn(tensor).bytes());
  }

  private static ByteBuffer view(long address, long bytes) {
    if (bytes > Integer.MAX_VALUE) {
      throw SerrateException.unsupported("the texts or their tokens have over 2 GiB; give them in parts");
    }
    return (bytes == 0 ? ByteBuffer.allocate(0) : Native.bufferAt(address, bytes)).order(ByteOrder.nativeOrder());
  }

  // String.getBytes() alone would turn half of a surrogate pair into a question mark.
  private static byte[] encode(String text, String name, int index) {
    if (text == null || hasLoneSurrogate(text)) {
      throw SerrateException.invalid("%s %s", index < 0 ? name : name + "[" + index + "]",
          text == null ? "is null" : "holds half of a surrogate pair");
    }
    return text.getBytes(StandardCharsets.UTF_8);
  }

  private static boolean hasLoneSurrogate(String text) {
    for (int at = 0; at < text.length(); at++) {
      if (Character.isSurrogate(text.charAt(at)) && Character.isBmpCodePoint(text.codePointAt(at++))) {
        return true;
      }
    }
    return false;
  }
}
