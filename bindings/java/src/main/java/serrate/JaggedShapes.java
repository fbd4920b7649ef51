package serrate;

import java.util.Arrays;
import java.util.stream.LongStream;

/** The shapes of jagged results. Bad input gives some small shape, and is left for the library to name. */
final class JaggedShapes {
  private JaggedShapes() {}

  static long batch(Tensor offsets) {
    return Math.max(offsets.sizeOrZero(0) - 1, 0);
  }

  /** Returns the tensor's shape with its first axes replaced. */
  static long[] rowsLike(Tensor tensor, int axes, long... leading) {
    return LongStream.concat(Arrays.stream(leading), Arrays.stream(tensor.shape()).skip(axes)).toArray();
  }

  /** Returns the library's form of a limit, in which 0 means none. */
  static long limit(long maxLength) {
    if (maxLength < 0) {
      throw SerrateException.invalid("maxLength is %d; it must be 0 or more", maxLength);
    }
    return maxLength == 0 ? Native.SERRATE_NO_ROWS : maxLength;
  }

  static long lastOffset(Tensor offsets) {
    long[] ends = read(offsets);
    return ends.length == 0 ? 0 : Math.max(ends[ends.length - 1], 0);
  }

  static long blockElements(Tensor offsets, long rows) {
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
