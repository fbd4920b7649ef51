package serrate;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static serrate.Support.assertClose;
import static serrate.Support.assertFails;
import static serrate.Support.assertInvalid;
import static serrate.Support.valuesOf;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Map;
import org.junit.jupiter.api.io.TempDir;

class LinearTest {
  @OnEachDevice
  void appliesTheBiasAndEachActivation(Context context) {
    // The sums with their bias are -2.5, 1, 0.5 and 2.
    var expected = Map.of(Activation.NONE, new double[] {-2.5, 1, 0.5, 2}, Activation.RELU, new double[] {0, 1, 0.5, 2},
        Activation.SILU, new double[] {-0.18964545, 0.73105858, 0.31122967, 1.76159416}, Activation.GELU,
        new double[] {-0.01552416, 0.84134475, 0.34573123, 1.95449974}, Activation.GELU_TANH,
        new double[] {-0.01508427, 0.84119199, 0.34571401, 1.95459769});
    for (DType dtype : Support.FLOAT_TYPES) {
      Tensor x = Tensor.of(context, dtype, new float[] {1, -2, 0, 0}, 2, 2);
      Tensor weight = Tensor.of(context, dtype, new float[] {1, 2, 3, 2}, 2, 2);
      var options = new Linear.Options().bias(Tensor.of(context, new float[] {0.5f, 2}));
      expected.forEach(
          (activation,
              values) -> assertClose(values, Linear.forward(context, x, weight, options.activation(activation))));
      assertInvalid("weight has shape [1, 4]", () -> Linear.forward(context, x, weight.reshape(1, 4), options));
    }
  }

  @OnEachDevice
  void multipliesInInt8(Context context) {
    try (var x = Quantized.of(context, Tensor.of(context, new float[] {254, -5, 3, 0, 0, 0}, 2, 3));
         var weight = Quantized.of(context, Tensor.of(context, new float[] {0.5f, 1, 0, -100, 0, 2}, 2, 3),
             Tensor.of(context, new float[] {0.5f}), null)) {
      assertArrayEquals(new byte[] {127, -2, 2, 0, 0, 0}, x.values().toByteArray());
      assertArrayEquals(new double[] {0.5, 1, 0, -63.5, 0, 2}, valuesOf(weight.dequantize(context, DType.FLOAT16)));

      Tensor sums = Linear.matmulInt8(context, x.values(), weight.values().transpose(0, 1));
      assertArrayEquals(new int[] {123, -16121, 0, 0}, sums.toIntArray());
      Tensor scaled = new Quantized(sums, x.scale()).dequantize(context, DType.FLOAT32, weight.scale(), null);
      assertArrayEquals(new double[] {123, -16121, 0, 0}, valuesOf(scaled));
      var options = new Linear.Options().bias(Tensor.of(context, new float[] {1, 2})).activation(Activation.RELU);
      Tensor out = Linear.quantized(context, x, weight, DType.BFLOAT16, options);
      assertEquals(DType.BFLOAT16, out.dtype());
      assertArrayEquals(new double[] {124, 0, 1, 2}, valuesOf(out));
    }
  }

  @OnEachDevice
  void multipliesInFp8(Context context) {
    try (Quantized x = Quantized.of(context, Tensor.of(context, new float[] {896, 34, -3}, 1, 3), DType.FLOAT8_E4M3);
         Quantized weight =
             Quantized.of(context, Tensor.of(context, new float[] {0, 448, 0}, 1, 3), DType.FLOAT8_E4M3)) {
      assertArrayEquals(new double[] {896, 32, -3}, valuesOf(x.dequantize(context, DType.FLOAT32, null, null)));
      Tensor out = Linear.quantized(context, x, weight, DType.FLOAT32, new Linear.Options());
      assertArrayEquals(new double[] {32 * 448}, valuesOf(out));
    }
  }

  @OnEachDevice
  void tunesSavesAndLoads(Context context, @TempDir Path folder) throws IOException {
    Path file = folder.resolve("tuning.txt");
    var options = new Tuning.Options().budget(Duration.ofMillis(50));
    if (context.device().path() == DeviceInfo.Path.CPU) {
      assertFails(SerrateException.Code.UNSUPPORTED, "nothing to tune",
          () -> Tuning.tune(context, 20, 64, 48, DType.INT8, options));
      Tuning.save(context, file);
    } else {
      Tuning.Result result = Tuning.tune(context, 20, 64, 48, DType.INT8, options);
      assertTrue(result.tunedMicroseconds() > 0 && result.tunedMicroseconds() <= result.untunedMicroseconds());
      Tuning.save(context, file);
      assertTrue(Files.readString(file).contains("m=32 k=64 n=48 -> " + result.choice()));
    }
    Tuning.load(context, file);
    Files.writeString(file, "serrate-tuning 1\nnonsense\n");
    assertFails(SerrateException.Code.FILE, "line 2", () -> Tuning.load(context, file));
  }
}
