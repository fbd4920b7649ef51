package serrate;

import java.util.Arrays;

/** The sizes that depend on offsets. Bad input gives some small size, and is left for the library to name. */
final class JaggedSizes {
  private JaggedSizes() {}

  /** Returns the library's form of a limit, in which 0 means none. */
  static long limit(long maxLength) {
    if (maxLength < 0) {
      throw SerrateException.invalid("maxLength is %d; it must be 0 or more", maxLength);
    }
    return maxLength == 0 ? Native.SERRATE_NO_ROWS : maxLength;
  }

  /** Returns the rows of a new result: total, or else the last offset. */
  static long rows(long total, Tensor out, Tensor offsets) {
    if (total != 0 || out != null) {
      return total;
    }
    long[] ends = read(offsets);
    return ends.length == 0 ? 0 : Math.max(ends[ends.length - 1], 0);
  }

  static long blockElements(Tensor offsets, Tensor x) {
    long rows = x.rank() == 0 ? 0 : x.size(0);
    long[] ends = read(offsets);
    long elements = 0;
    for (int b = 1; b < ends.length && 0 <= ends[b - 1] && ends[b - 1] <= ends[b] && ends[b] <= rows; b++) {
      elements += (ends[b] - ends[b - 1]) * (ends[b] - ends[b - 1]);
    }
    return elements;
  }

  private static long[] read(Tensor offsets) {
    if (offsets.dtype() == DType.INT32) {
      return Arrays.stream(offsets.toIntArray()).asLongStream().toArray();
    }
    return offsets.dtype() == DType.INT64 ? offsets.toLongArray() : new long[0];
  }
}
