package serrate;

/** Converts bfloat16 numbers, held as the bits of a short. */
public final class BFloat16 {
  private BFloat16() {}

  /** Rounds to the nearest value, and ties to even. */
  public static short fromFloat(float value) {
    int bits = Float.floatToRawIntBits(value);
    if (Float.isNaN(value)) {
      return (short) (bits >>> 16 | 0x40); // Rounding could turn a NaN into infinity.
    }
    return (short) ((bits + 0x7fff + (bits >>> 16 & 1)) >>> 16);
  }

  /** Returns the exact value. */
  public static float toFloat(short bits) {
    return Float.intBitsToFloat(bits << 16);
  }
}
