package serrate;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static serrate.SerrateException.Code.OUT_OF_MEMORY;
import static serrate.SerrateException.Code.UNAVAILABLE;
import static serrate.SerrateException.Code.UNSUPPORTED;
import static serrate.Support.assertFails;
import static serrate.Support.assertInvalid;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.ReadOnlyBufferException;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class TensorTest {
  private static Tensor counting(Stream stream, long... shape) {
    Tensor tensor = Tensor.empty(stream, DType.INT32, shape);
    tensor.write(stream, IntStream.range(0, (int) tensor.elements()).toArray());
    return tensor;
  }

  private static void assertHolds(Tensor tensor, int... expected) {
    assertArrayEquals(expected, tensor.toIntArray());
  }

  private static ByteBuffer direct(int bytes) {
    return ByteBuffer.allocateDirect(bytes).order(ByteOrder.nativeOrder());
  }

  @Test
  void devicesAreDescribed() {
    assertEquals(Native.SERRATE_VERSION_MAJOR + "." + Native.SERRATE_VERSION_MINOR + "." + Native.SERRATE_VERSION_PATCH,
        Serrate.version());
    List<DeviceInfo> devices = Serrate.devices();
    int gpus = Serrate.cuda().deviceCount();
    assertEquals(1 + gpus, devices.size());
    assertEquals(DeviceInfo.Path.CPU, devices.get(0).path());
    assertFalse(devices.get(0).name().isEmpty());
    try (Context context = Context.open(new Context.Options().cpu().threads(3))) {
      assertEquals(3, context.device().processors());
    }
    assertFails(UNAVAILABLE, "", () -> Context.open(new Context.Options().cuda(gpus)));
  }

  @OnEachDevice
  void everyTypeMakesTheRoundTrip(Context context) {
    float[] floats = {0.25f, -3};
    for (DType dtype : List.of(DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16, DType.FLOAT64)) {
      assertArrayEquals(floats, Tensor.of(context, dtype, floats).toFloatArray());
    }
    assertArrayEquals(new short[] {0x3400, (short) 0xc200}, Tensor.of(context, DType.FLOAT16, floats).toShortArray());
    assertArrayEquals(floats, Tensor.of(context, DType.BFLOAT16, new short[] {0x3e80, (short) 0xc040}).toFloatArray());
    double[] doubles = {Math.PI, -2};
    assertArrayEquals(doubles, Tensor.of(context, doubles).toDoubleArray());
    long[] longs = {Long.MIN_VALUE, 7};
    assertArrayEquals(longs, Tensor.of(context, longs).toLongArray());
    byte[] bytes = {-128, 127};
    assertArrayEquals(bytes, Tensor.of(context, DType.INT8, bytes).toByteArray());
    boolean[] booleans = {true, false, true};
    assertArrayEquals(booleans, Tensor.of(context, booleans).toBooleanArray());
  }

  @OnEachDevice
  void largeArraysCrossChunks(Context context) {
    int length = (1 << 20) + 3;
    assertHolds(counting(context, length), IntStream.range(0, length).toArray());
    float[] floats = new float[length];
    for (int i = 0; i < length; i++) {
      floats[i] = i % 2039;
    }
    assertArrayEquals(floats, Tensor.of(context, DType.FLOAT16, floats).toFloatArray());
  }

  @OnEachDevice
  void buffersAreCopiedFromTheirPosition(Context context) {
    for (ByteBuffer buffer : List.of(direct(16), ByteBuffer.allocate(16).order(ByteOrder.nativeOrder()))) {
      buffer.putInt(1).putInt(2).putInt(3).putInt(4).position(4).limit(12);
      assertHolds(Tensor.of(context, DType.INT32, buffer), 2, 3);
      counting(context, 2, 5).select(1, 3).read(buffer);
      assertEquals(4, buffer.position());
      int[] all = new int[4];
      buffer.clear().asIntBuffer().get(all);
      assertArrayEquals(new int[] {1, 3, 8, 4}, all);
      assertThrows(ReadOnlyBufferException.class, () -> counting(context, 4).read(buffer.asReadOnlyBuffer()));
    }
    assertInvalid("nativeOrder", () -> Tensor.of(context, DType.INT32, ByteBuffer.allocate(4)));
    assertInvalid("5 bytes left", () -> Tensor.of(context, DType.INT32, direct(5)));
  }

  @Test
  void aDirectBufferIsSharedAndKeptAlive() {
    try (Context context = Backends.open(DeviceInfo.Path.CPU)) {
      ByteBuffer buffer = direct(4 << 20);
      Tensor tensor = Tensor.wrap(context, DType.INT32, buffer);
      buffer.putInt(4, 7);
      tensor.narrow(0, 2, 1).write(context, new int[] {9});
      assertEquals(9, buffer.getInt(8));
      buffer = null;
      System.gc();
      assertHolds(tensor.narrow(0, 0, 3), 0, 7, 9);
      assertInvalid("direct", () -> Tensor.wrap(context, DType.INT8, ByteBuffer.allocate(4)));
      assertInvalid("writable", () -> Tensor.wrap(context, DType.INT8, direct(4).asReadOnlyBuffer()));
      assertInvalid("the data has 4 elements", () -> Tensor.wrap(context, DType.INT8, direct(4), 5));
      assertInvalid("aligned", () -> Tensor.wrap(context, DType.INT32, direct(5).position(1)));
    }
  }

  @OnEachDevice
  void viewsShareMemory(Context context) {
    Tensor x = counting(context, 2, 3);
    assertHolds(x.transpose(0, -1), 0, 3, 1, 4, 2, 5);
    assertHolds(x.narrow(1, 1, 2), 1, 2, 4, 5);
    assertHolds(x.narrow(0, 2, 0));
    assertHolds(x.select(1, 2), 2, 5);
    assertHolds(x.reshape(6).select(0, 4), 4);
    assertHolds(x.strided(1, new long[] {2, 2}, new long[] {0, 4}), 1, 5, 1, 5);
    assertHolds(Tensor.wrapMemory(context, DType.INT32, x.address() + 8, 2), 2, 3);

    x.select(0, 0).copyFrom(context, x.select(0, 1));
    x.reshape(6).narrow(0, 4, 2).clear(context);
    assertHolds(x, 3, 4, 5, 3, 0, 0);
  }

  @Test
  void aStridedViewIsRightOrRefused() {
    try (Context context = Backends.open(DeviceInfo.Path.CPU)) {
      Tensor x = counting(context, 24);
      var random = new Random(1);
      for (int trial = 0; trial < 2000; trial++) {
        long offset = random.nextInt(-1, 25);
        long[] shape = random.longs(2, 1, 5).toArray();
        long[] strides = random.longs(2, -1, 8).toArray();
        int[] expected = new int[(int) (shape[0] * shape[1])];
        Arrays.setAll(expected, i -> (int) (offset + i / shape[1] * strides[0] + i % shape[1] * strides[1]));
        if (offset < 0 || strides[0] < 0 || strides[1] < 0 || expected[expected.length - 1] >= 24) {
          assertInvalid("within 24 elements", () -> x.strided(offset, shape, strides));
        } else {
          assertHolds(x.strided(offset, shape, strides), expected);
        }
      }
    }
  }

  @OnEachDevice
  void badTensorsAreRefusedByName(Context context) {
    Tensor x = counting(context, 2, 3);
    assertInvalid("the data has 2 elements", () -> Tensor.of(context, new int[2], 3));
    assertInvalid("dtype is int32; a float[]", x::toFloatArray);
    assertInvalid("shape is [2, -1]", () -> Tensor.zeros(context, DType.INT8, 2, -1));
    assertInvalid("fewer than 2^56", () -> Tensor.empty(context, DType.INT8, 1L << 32, 1L << 32));
    assertInvalid("shape is [4]", () -> x.reshape(4));
    assertInvalid("axis is 2", () -> x.transpose(0, 2));
    assertInvalid("start is 2 and length is 2", () -> x.narrow(1, 2, 2));
    assertInvalid("one entry for each", () -> x.strided(0, new long[] {1}, new long[0]));
    assertInvalid("must end within 6", () -> x.strided(0, new long[] {3}, new long[] {Long.MAX_VALUE}));
    assertInvalid("address is 0x0", () -> Tensor.wrapMemory(context, DType.INT32, 0, 1));
    assertInvalid("lengths must be equal", () -> x.copyFrom(context, counting(context, 5)));
    assertInvalid("overlap", () -> x.copyFrom(context, x));
    assertFails(UNSUPPORTED, "8 axes", () -> Tensor.empty(context, DType.INT8, new long[9]));
    assertFails(UNSUPPORTED, "must be contiguous", () -> x.transpose(0, 1).write(context, new int[6]));
    assertFails(UNSUPPORTED, "must be contiguous", () -> x.transpose(0, 1).reshape(6));
    assertFails(UNSUPPORTED, "in parts", () -> x.strided(0, new long[] {1L << 32}, new long[1]).toIntArray());
    assertFails(OUT_OF_MEMORY, "36028797018963968 bytes", () -> Tensor.empty(context, DType.INT8, 1L << 55));
    assertHolds(x, 0, 1, 2, 3, 4, 5);
  }

  @OnEachDevice(gpuOnly = true)
  void aTensorOfAnotherDeviceIsRefused(Context context) {
    try (Context cpu = Backends.open(DeviceInfo.Path.CPU)) {
      Tensor there = Tensor.zeros(cpu, DType.FLOAT32, 1, 1, 8);
      Tensor here = Tensor.zeros(context, DType.FLOAT32, 1, 1, 8);
      assertInvalid("k is on the CPU", () -> Attention.forward(context, here, there, here, new Attention.Options()));
      assertInvalid("k is on CUDA", () -> Attention.forward(cpu, there, here, there, new Attention.Options()));
      assertInvalid("source is on cuda", () -> there.copyFrom(cpu, here));
      assertFails(UNSUPPORTED, "is on cuda", () -> Tensor.wrap(context, DType.INT8, direct(4)));
      assertArrayEquals(there.toFloatArray(), here.toFloatArray());
    }
  }
}
