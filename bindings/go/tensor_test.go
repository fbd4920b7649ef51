package serrate

import (
	"fmt"
	"math"
	"math/rand"
	"testing"

	"serrate/internal/native"
)

func TestDevicesAreDescribed(t *testing.T) {
	requireEqual(t, Version(), fmt.Sprintf("%d.%d.%d", native.SERRATE_VERSION_MAJOR, native.SERRATE_VERSION_MINOR,
		native.SERRATE_VERSION_PATCH))
	devices, gpus := must(Devices()), must(DescribeCUDA()).DeviceCount
	if len(devices) != 1+gpus || devices[0].Path != PathCPU || devices[0].Name == "" {
		t.Fatal(devices)
	}
	ctx := must(Open(&Options{Device: CPU, Threads: 3}))
	defer ctx.Close()
	requireEqual(t, ctx.Device().Processors, 3)
	requireError(t, errorOf(Open(&Options{Device: CUDA, Index: gpus})), ErrUnavailable, "")
	requireError(t, errorOf(Open(&Options{Index: 1 << 32})), ErrInvalidArgument, "Index is 4294967296")
}

func requireRoundTrip[T Element](t *testing.T, s *Stream, dtype DType, data ...T) {
	t.Helper()
	tensor := must(FromSlice(s, data))
	requireEqual(t, tensor.DType(), dtype)
	requireEqual(t, must(ToSlice[T](tensor)), data)
}

func TestEveryTypeMakesTheRoundTrip(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		s := ctx.Stream
		requireRoundTrip[float32](t, s, Float32, 1.5, -2)
		requireRoundTrip[float64](t, s, Float64, math.Pi, -2)
		requireRoundTrip[F16](t, s, Float16, 0x3c00, 0xfbff)
		requireRoundTrip[BF16](t, s, BFloat16, 0x3f80, 0xff7f)
		requireRoundTrip[int32](t, s, Int32, math.MinInt32, 7)
		requireRoundTrip[int64](t, s, Int64, math.MinInt64, 7)
		requireRoundTrip(t, s, Bool, true, false, true)
		requireRoundTrip[int8](t, s, Int8, -128, 127)
		requireRoundTrip[uint8](t, s, Uint8, 255, 0)
		for _, dtype := range append(floatTypes, Float64) {
			requireEqual(t, must(ToFloat32(must(FromFloat32(s, dtype, []float32{0.25, -3})))), []float32{0.25, -3})
		}
	})
}

func counting(s *Stream, shape ...int) *Tensor {
	tensor := must(s.Empty(Int32, shape...))
	data := make([]int32, tensor.Len())
	for i := range data {
		data[i] = int32(i)
	}
	ok(Write(s, tensor, data))
	return tensor
}

func TestViewsShareMemory(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		x := counting(ctx.Stream, 2, 3)
		read := func(view *Tensor, err error) []int32 { return must(ToSlice[int32](must(view, err))) }
		requireEqual(t, read(x.Transpose(0, -1)), []int32{0, 3, 1, 4, 2, 5})
		requireEqual(t, read(x.Narrow(1, 1, 2)), []int32{1, 2, 4, 5})
		requireEqual(t, read(x.Narrow(0, 2, 0)), []int32{})
		requireEqual(t, read(x.Select(1, 2)), []int32{2, 5})
		requireEqual(t, read(must(x.Reshape(6)).Select(0, 4)), []int32{4})
		requireEqual(t, read(x.Strided(1, []int{2, 2}, []int{0, 4})), []int32{1, 5, 1, 5})
		requireEqual(t, read(ctx.WrapMemory(x.Address()+8, Int32, 2)), []int32{2, 3})

		ok(ctx.Copy(must(x.Select(0, 0)), must(x.Select(0, 1))))
		ok(ctx.Clear(must(must(x.Reshape(6)).Narrow(0, 4, 2))))
		requireEqual(t, read(x, nil), []int32{3, 4, 5, 3, 0, 0})
	})
}

func TestAStridedViewIsRightOrRefused(t *testing.T) {
	ctx := openBackend("cpu")
	defer ctx.Close()
	x, random := counting(ctx.Stream, 24), rand.New(rand.NewSource(1))
	for trial := 0; trial < 2000; trial++ {
		offset, shape := random.Intn(26)-1, []int{1 + random.Intn(4), 1 + random.Intn(4)}
		strides := []int{random.Intn(9) - 1, random.Intn(9) - 1}
		var want []int32
		for i := 0; i < shape[0]*shape[1]; i++ {
			want = append(want, int32(offset+i/shape[1]*strides[0]+i%shape[1]*strides[1]))
		}
		view, err := x.Strided(offset, shape, strides)
		if offset < 0 || strides[0] < 0 || strides[1] < 0 || want[len(want)-1] >= 24 {
			requireError(t, err, ErrInvalidArgument, "within 24 elements")
		} else {
			requireEqual(t, must(ToSlice[int32](must(view, err))), want)
		}
	}
}

func TestBadTensorsAreRefusedByName(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		s, x := ctx.Stream, counting(ctx.Stream, 2, 3)
		transposed := must(x.Transpose(0, 1))
		for text, err := range map[string]error{
			"the slice has 2 elements":     errorOf(FromSlice(s, []int32{1, 2}, 3)),
			"of float32; the tensor has 6": errorOf(ToFloat32(x)),
			"dtype is int32":               errorOf(FromFloat32(s, Int32, nil)),
			"dtype is 77":                  errorOf(s.Empty(77, 1)),
			"shape is [2 -1]":              errorOf(s.Zeros(Int8, 2, -1)),
			"fewer than 2^56":              errorOf(s.Empty(Int8, 1<<32, 1<<32)),
			"shape is [4]":                 errorOf(x.Reshape(4)),
			"axis is 2":                    errorOf(x.Transpose(0, 2)),
			"start is 2 and length is 2":   errorOf(x.Narrow(1, 2, 2)),
			"one entry for each":           errorOf(x.Strided(0, []int{1}, nil)),
			"must end within 6":            errorOf(x.Strided(0, []int{3}, []int{math.MaxInt})),
			"address is 0x0":               errorOf(s.WrapMemory(0, Int32, 1)),
			"lengths must be equal":        s.Copy(x, counting(s, 5)),
			"overlap":                      s.Copy(x, x),
			"tensor is nil":                Read(nil, []int32{}),
			"tensor is nil or zero":        s.Clear(&Tensor{}),
			"stream is nil":                (*Stream)(nil).Synchronize(),
		} {
			requireError(t, err, ErrInvalidArgument, text)
		}
		requireError(t, errorOf(s.Empty(Int8, make([]int, 9)...)), ErrUnsupported, "8 axes")
		requireError(t, Write(s, transposed, make([]int32, 6)), ErrUnsupported, "must be contiguous")
		requireError(t, errorOf(transposed.Reshape(6)), ErrUnsupported, "must be contiguous")
		requireError(t, errorOf(s.Empty(Int8, 1<<55)), ErrOutOfMemory, "36028797018963968 bytes")
		requireEqual(t, must(ToSlice[int32](x)), []int32{0, 1, 2, 3, 4, 5})
	})
}

func TestWithSliceLendsTheTensorsOwnMemory(t *testing.T) {
	ctx := openBackend("cpu")
	defer ctx.Close()
	x := counting(ctx.Stream, 1<<20)
	ok(WithSlice(x, func(data []int32) { data[1] = 9 }))
	requireEqual(t, must(ToSlice[int32](x))[:3], []int32{0, 9, 2})
	requireError(t, WithSlice(x, func([]float32) {}), ErrInvalidArgument, "float32")
	ok(WithSlice(x, func(data []int32) {
		ok(x.Close())
		requireEqual(t, data[1<<19], 1<<19)
	}))
	requireError(t, WithSlice(x, func([]int32) {}), ErrClosed, "int32 [1048576]")
}

func TestATensorOfAnotherDeviceIsRefused(t *testing.T) {
	onEachGPU(t, func(t *testing.T, ctx *Context) {
		cpu := openBackend("cpu")
		defer cpu.Close()
		there, here := must(cpu.Zeros(Float32, 1, 1, 8)), must(ctx.Zeros(Float32, 1, 1, 8))
		requireError(t, errorOf(ctx.Attention(here, there, here, nil)), ErrInvalidArgument, "k is on the CPU")
		requireError(t, errorOf(cpu.Attention(there, here, there, nil)), ErrInvalidArgument, "k is on CUDA")
		requireError(t, cpu.Copy(there, here), ErrInvalidArgument, "source is on cuda")
		requireError(t, WithSlice(here, func([]float32) {}), ErrUnsupported, "is on cuda")
		requireEqual(t, valuesOf(here), valuesOf(there))
	})
}
