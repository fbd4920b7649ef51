package serrate

import (
	"bytes"
	"fmt"

	"serrate/internal/native"
)

// Version returns the version of the loaded library, such as "1.0.0".
func Version() string {
	version := native.Version()
	return fmt.Sprintf("%d.%d.%d", version/10000, version/100%100, version%100)
}

// DeviceType tells the CPU from a GPU.
type DeviceType int32

// The types of device.
const (
	DefaultDevice DeviceType = native.SERRATE_DEVICE_DEFAULT // A usable GPU, or else the CPU.
	CPU           DeviceType = native.SERRATE_DEVICE_CPU
	CUDA          DeviceType = native.SERRATE_DEVICE_CUDA
)

var deviceTypeNames = map[DeviceType]string{DefaultDevice: "default", CPU: "cpu", CUDA: "cuda"}

func (t DeviceType) String() string { return nameOf(deviceTypeNames, t) }

// Path names the kernels that a device runs.
type Path int32

// The code paths.
const (
	PathNone     Path = native.SERRATE_PATH_NONE // The device cannot be used.
	PathCPU      Path = native.SERRATE_PATH_CPU
	PathPortable Path = native.SERRATE_PATH_PORTABLE // For compute capability 8.0 and later.
	PathHopper   Path = native.SERRATE_PATH_HOPPER   // For compute capability 9.0.
)

var pathNames = map[Path]string{PathNone: "none", PathCPU: "cpu", PathPortable: "portable", PathHopper: "hopper"}

func (p Path) String() string { return nameOf(pathNames, p) }

// DeviceInfo describes a device.
type DeviceInfo struct {
	Type              DeviceType
	Index             int
	Name              string // The card's name, or the CPU's instruction set in use.
	Path              Path
	ComputeCapability int // 10 * major + minor; 0 for the CPU.
	Processors        int // Multiprocessors, or the CPU threads in use.
	MemoryBytes       int64
}

func (d DeviceInfo) String() string {
	return fmt.Sprintf("%v:%d (%s, %v path)", d.Type, d.Index, d.Name, d.Path)
}

func deviceInfoOf(raw *native.DeviceInfo) DeviceInfo {
	name, _, _ := bytes.Cut(bytesOf(raw.Name[:]), []byte{0})
	return DeviceInfo{
		Type: DeviceType(raw.DeviceType), Index: int(raw.DeviceIndex), Name: string(name), Path: Path(raw.Path),
		ComputeCapability: int(raw.ComputeCapability), Processors: int(raw.Processors), MemoryBytes: raw.MemoryBytes,
	}
}

// CUDAInfo is what this machine offers of CUDA. A version is 1000 * major + 10 * minor.
type CUDAInfo struct {
	DeviceCount           int // 0 without a driver that is new enough, and with a CPU-only library.
	DriverVersion         int // 0 if there is no driver.
	RequiredDriverVersion int // 0 with a CPU-only library.
}

// DescribeCUDA looks for the driver. A missing driver is not an error.
func DescribeCUDA() (CUDAInfo, error) {
	var raw native.CudaInfo
	err := check(native.CudaDescribe(&raw))
	return CUDAInfo{int(raw.DeviceCount), int(raw.DriverVersion), int(raw.RequiredDriverVersion)}, err
}

// Devices describes the CPU and then each GPU, without starting any.
func Devices() ([]DeviceInfo, error) {
	cuda, err := DescribeCUDA()
	if err != nil {
		return nil, err
	}
	devices := make([]DeviceInfo, 1+cuda.DeviceCount)
	for i := range devices {
		deviceType, index := CUDA, i-1
		if i == 0 {
			deviceType, index = CPU, 0
		}
		var raw native.DeviceInfo
		if err := check(native.DeviceDescribe(int32(deviceType), int32(index), &raw)); err != nil {
			return nil, err
		}
		devices[i] = deviceInfoOf(&raw)
	}
	return devices, nil
}
