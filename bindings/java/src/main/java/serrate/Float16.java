package serrate;

/** Converts IEEE half-precision numbers, held as the bits of a short. */
public final class Float16 {
  // The difference between the biases of float32 and float16.
  private static final int EXPONENT_SHIFT = (127 - 15) << 23;

  private Float16() {}

  /** Rounds to the nearest value, and ties to even. Too large a value gives infinity. */
  public static short fromFloat(float value) {
    int sign = Float.floatToRawIntBits(value) >>> 16 & 0x8000;
    float magnitude = Math.abs(value);
    if (Float.isNaN(value)) {
      return (short) (sign | 0x7e00);
    }
    if (magnitude >= 65520) {
      return (short) (sign | 0x7c00);
    }
    if (magnitude < 0x1p-14f) {
      return (short) (sign | (int) Math.rint(magnitude * 0x1p24));
    }
    int bits = Float.floatToRawIntBits(magnitude);
    return (short) (sign | (bits - EXPONENT_SHIFT + 0xfff + (bits >>> 13 & 1)) >>> 13);
  }

  /** Returns the exact value. */
  public static float toFloat(short bits) {
    int sign = (bits & 0x8000) << 16;
    int magnitude = bits & 0x7fff;
    if (magnitude >= 0x7c00) {
      return Float.intBitsToFloat(sign | 0x7f800000 | magnitude << 13);
    }
    if (magnitude < 0x400) {
      return Float.intBitsToFloat(sign | Float.floatToRawIntBits(magnitude * 0x1p-24f));
    }
    return Float.intBitsToFloat(sign | (magnitude << 13) + EXPONENT_SHIFT);
  }
}
