package serrate;

import java.util.Locale;
import java.util.function.Consumer;

/**
 * What a device is.
 *
 * @param type the CPU or a GPU
 * @param index the GPU's number; 0 for the CPU
 * @param name the card's name, or the CPU's instruction set in use
 * @param path the kernels that it runs
 * @param computeCapability 10 * major + minor; 0 for the CPU
 * @param processors multiprocessors, or the CPU threads in use
 * @param memoryBytes all of its memory
 */
public record DeviceInfo(
    Type type, int index, String name, Path path, int computeCapability, int processors, long memoryBytes) {
  /** The types of device. */
  public enum Type {
    /** The host's processors. */
    CPU(Native.SERRATE_DEVICE_CPU),
    /** An NVIDIA GPU. */
    CUDA(Native.SERRATE_DEVICE_CUDA);

    final int value;

    Type(int value) {
      this.value = value;
    }
  }

  /** The kernels that a device runs. */
  public enum Path {
    /** The device cannot be used. */
    NONE(Native.SERRATE_PATH_NONE),
    /** The CPU's kernels. */
    CPU(Native.SERRATE_PATH_CPU),
    /** For compute capability 8.0 and later. */
    PORTABLE(Native.SERRATE_PATH_PORTABLE),
    /** For compute capability 9.0. */
    HOPPER(Native.SERRATE_PATH_HOPPER);

    private final int value;

    Path(int value) {
      this.value = value;
    }
  }

  @Override
  public String toString() {
    return type.name().toLowerCase(Locale.ROOT) + ":" + index + " (" + name + ", "
        + path.name().toLowerCase(Locale.ROOT) + " path)";
  }

  boolean isSameDeviceAs(DeviceInfo other) {
    return type == other.type && index == other.index;
  }

  static DeviceInfo filledBy(Consumer<SerrateDeviceInfo> entry) {
    try (var info = new SerrateDeviceInfo()) {
      entry.accept(info);
      return new DeviceInfo(Enums.find(Type.values(), type -> type.value, info.getDeviceType()), info.getDeviceIndex(),
          info.getName(), Enums.find(Path.values(), path -> path.value, info.getPath()), info.getComputeCapability(),
          (int) info.getProcessors(), info.getMemoryBytes());
    }
  }
}
