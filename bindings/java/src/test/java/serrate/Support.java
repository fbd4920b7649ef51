package serrate;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assertions.fail;

import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.stream.IntStream;
import org.junit.jupiter.api.function.Executable;

/** Inputs and comparisons for every family's tests. */
final class Support {
  static final List<DType> FLOAT_TYPES = List.of(DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16);
  private static final Map<DType, Double> TOLERANCES =
      Map.of(DType.FLOAT16, 0x1p-9, DType.BFLOAT16, 0x1p-6, DType.FLOAT32, 1e-5);

  private Support() {}

  /** Seeded values from -1 to 1. */
  static Tensor randomTensor(Stream stream, long seed, DType dtype, long... shape) {
    var random = new Random(seed);
    float[] data = new float[(int) Arrays.stream(shape).reduce(1, Math::multiplyExact)];
    for (int i = 0; i < data.length; i++) {
      data[i] = 2 * random.nextFloat() - 1;
    }
    return Tensor.of(stream, dtype, data, shape);
  }

  static Tensor ints(Stream stream, int... values) {
    return Tensor.of(stream, values);
  }

  /** Reads a floating-point tensor exactly. */
  static double[] valuesOf(Tensor tensor) {
    if (tensor.dtype() == DType.FLOAT64) {
      return tensor.toDoubleArray();
    }
    float[] values = tensor.toFloatArray();
    return IntStream.range(0, values.length).mapToDouble(i -> values[i]).toArray();
  }

  /** Compares with a float64 reference, within a few roundings of the tensor's type for results near 1. */
  static void assertClose(double[] expected, Tensor actual) {
    assertClose(expected, actual, actual.dtype(), actual.toString());
  }

  static void assertClose(double[] expected, Tensor actual, DType precision, String what) {
    double tolerance = TOLERANCES.getOrDefault(precision, 1e-12);
    double[] values = valuesOf(actual);
    assertEquals(expected.length, values.length, what);
    for (int i = 0; i < values.length; i++) {
      double limit = Double.isInfinite(expected[i]) ? 0 : tolerance * Math.max(1, Math.abs(expected[i]));
      if (values[i] != expected[i] && !(Math.abs(values[i] - expected[i]) <= limit)) {
        fail(what + ": element " + i + " is " + values[i] + "; expected " + expected[i]);
      }
    }
  }

  static void assertFails(SerrateException.Code code, String text, Executable call) {
    SerrateException failure = assertThrows(SerrateException.class, call, text);
    assertEquals(code, failure.code(), failure.getMessage());
    assertTrue(failure.getMessage().contains(text), failure.getMessage());
  }

  static void assertInvalid(String text, Executable call) {
    assertFails(SerrateException.Code.INVALID_ARGUMENT, text, call);
  }

  /** The CPU reports a fault at once, and a GPU later. */
  static void assertFault(Stream stream, String text, Executable call) {
    assertFails(SerrateException.Code.FAULT, text, () -> {
      call.execute();
      stream.synchronize();
    });
  }
}
