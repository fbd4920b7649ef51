package serrate;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.function.Function;
import org.junit.jupiter.api.Test;

class Float16Test {
  private static double valueOf(int bits, int fractionBits) {
    int exponent = bits >> fractionBits;
    int bias = (1 << 14 - fractionBits) - 1;
    double fraction = Math.scalb((double) (bits & (1 << fractionBits) - 1), -fractionBits);
    return exponent == 0 ? Math.scalb(fraction, 1 - bias) : Math.scalb(1 + fraction, exponent - bias);
  }

  // Checks every finite value against the format's definition, and both sides of every tie.
  private static void assertConversions(int fractionBits, Function<Float, Short> narrow, Function<Short, Float> widen) {
    int infinity = 0x7fff >> fractionBits << fractionBits;
    for (int bits = 0; bits < infinity; bits++) {
      float value = (float) valueOf(bits, fractionBits);
      float tie = (float) ((value + valueOf(bits + 1, fractionBits)) / 2);
      assertEquals(value, widen.apply((short) bits));
      assertEquals(-value, widen.apply((short) (bits | 0x8000)));
      assertEquals((short) bits, narrow.apply(value));
      assertEquals((short) (bits | 0x8000), narrow.apply(-value));
      assertEquals((short) bits, narrow.apply(Math.nextDown(tie)));
      assertEquals((short) (bits + (bits & 1)), narrow.apply(tie));
      assertEquals((short) (bits + 1), narrow.apply(Math.nextUp(tie)));
    }
    assertEquals((short) infinity, narrow.apply(Float.POSITIVE_INFINITY));
    assertEquals(Float.NEGATIVE_INFINITY, widen.apply((short) (infinity | 0x8000)));
    for (int nan : new int[] {0x7f800001, 0x7fc00000, 0xffffffff}) {
      assertEquals(Float.NaN, widen.apply(narrow.apply(Float.intBitsToFloat(nan))));
    }
  }

  @Test
  void float16() {
    assertConversions(10, Float16::fromFloat, Float16::toFloat);
  }

  @Test
  void bfloat16() {
    assertConversions(7, BFloat16::fromFloat, BFloat16::toFloat);
  }
}
