package serrate;

import java.util.Locale;

/** The type of a tensor's elements. */
public enum DType {
  /** IEEE single precision. */
  FLOAT32(Native.SERRATE_DTYPE_FLOAT32, 4),
  /** IEEE half precision; see {@link Float16}. */
  FLOAT16(Native.SERRATE_DTYPE_FLOAT16, 2),
  /** The upper half of a float32; see {@link BFloat16}. */
  BFLOAT16(Native.SERRATE_DTYPE_BFLOAT16, 2),
  /** IEEE double precision. */
  FLOAT64(Native.SERRATE_DTYPE_FLOAT64, 8),
  /** Java's int. */
  INT32(Native.SERRATE_DTYPE_INT32, 4),
  /** Java's long. */
  INT64(Native.SERRATE_DTYPE_INT64, 8),
  /** One byte; any value but 0 is true. */
  BOOL(Native.SERRATE_DTYPE_BOOL, 1),
  /** Java's byte. */
  INT8(Native.SERRATE_DTYPE_INT8, 1),
  /** A byte from 0 to 255. */
  UINT8(Native.SERRATE_DTYPE_UINT8, 1),
  /** An 8-bit float, for a {@link KVCache}. Java reads and writes its bits as bytes. */
  FLOAT8_E4M3(Native.SERRATE_DTYPE_FLOAT8_E4M3, 1);

  final int value;
  private final int bytes;

  DType(int value, int bytes) {
    this.value = value;
    this.bytes = bytes;
  }

  /** Returns the size of one element. */
  public int bytes() {
    return bytes;
  }

  @Override
  public String toString() {
    return name().toLowerCase(Locale.ROOT);
  }
}
