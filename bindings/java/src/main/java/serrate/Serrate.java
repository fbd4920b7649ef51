package serrate;

import java.util.ArrayList;
import java.util.List;

/** The library's version, and what this machine offers it. */
public final class Serrate {
  private Serrate() {}

  /**
   * What this machine offers of CUDA. A version is 1000 * major + 10 * minor.
   *
   * @param deviceCount 0 without a driver that is new enough, and with a CPU-only library
   * @param driverVersion 0 if there is no driver
   * @param requiredDriverVersion 0 with a CPU-only library
   */
  public record CudaInfo(int deviceCount, int driverVersion, int requiredDriverVersion) {}

  /** Returns the version of the loaded library, such as "1.0.0". */
  public static String version() {
    int version = Native.serrateVersion();
    return version / 10000 + "." + version / 100 % 100 + "." + version % 100;
  }

  /** Looks for the driver. A missing driver is not an error. */
  public static CudaInfo cuda() {
    try (var info = new SerrateCudaInfo()) {
      Native.serrateCudaDescribe(info);
      return new CudaInfo((int) info.getDeviceCount(), info.getDriverVersion(), info.getRequiredDriverVersion());
    }
  }

  /** Describes the CPU and then each GPU, without starting any. */
  public static List<DeviceInfo> devices() {
    List<DeviceInfo> devices = new ArrayList<>(List.of(describe(DeviceInfo.Type.CPU, 0)));
    for (int index = 0, count = cuda().deviceCount(); index < count; index++) {
      devices.add(describe(DeviceInfo.Type.CUDA, index));
    }
    return List.copyOf(devices);
  }

  private static DeviceInfo describe(DeviceInfo.Type type, int index) {
    return DeviceInfo.filledBy(info -> Native.serrateDeviceDescribe(type.value, index, info));
  }
}
