package serrate

import (
	"errors"
	"fmt"
	"math"
	"math/rand"
	"os"
	"reflect"
	"runtime/debug"
	"strings"
	"testing"
)

var backendOptions = map[string]Options{
	"cpu": {Device: CPU}, "hopper": {Device: CUDA}, "portable": {Device: CUDA, ForcePortable: true},
}

// backends are those that SERRATE_TEST_BACKENDS lists, which must then exist, or else all that this machine has.
func backends() []string {
	if listed := os.Getenv("SERRATE_TEST_BACKENDS"); listed != "" {
		return strings.Split(listed, ",")
	}
	devices := must(Devices())
	if len(devices) == 1 || devices[1].Path == PathNone {
		return []string{"cpu"}
	}
	if devices[1].Path == PathHopper {
		return []string{"cpu", "hopper", "portable"}
	}
	return []string{"cpu", "portable"}
}

func openBackend(name string) *Context {
	options := backendOptions[name]
	ctx := must(Open(&options))
	if ctx.Device().Path.String() != name {
		panic(fmt.Sprintf("%v does not run the %s back end", ctx.Device(), name))
	}
	return ctx
}

func TestMain(m *testing.M) {
	for _, name := range backends() {
		ctx := openBackend(name)
		fmt.Println("testing on", ctx.Device())
		ok(ctx.Close())
	}
	os.Exit(m.Run())
}

// onEachDevice runs a test with a fresh context of each back end.
func onEachDevice(t *testing.T, test func(t *testing.T, ctx *Context)) {
	onBackends(t, backends(), test)
}

// onEachGPU is onEachDevice without the CPU.
func onEachGPU(t *testing.T, test func(t *testing.T, ctx *Context)) {
	var names []string
	for _, name := range backends() {
		if name != "cpu" {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		t.Skip("needs a GPU")
	}
	onBackends(t, names, test)
}

func onBackends(t *testing.T, names []string, test func(t *testing.T, ctx *Context)) {
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			ctx := openBackend(name)
			defer func() {
				// A failed must ends this test alone.
				if failure := recover(); failure != nil {
					t.Errorf("%v\n%s", failure, debug.Stack())
				}
				if err := ctx.Close(); err != nil {
					t.Error(err)
				}
			}()
			test(t, ctx)
		})
	}
}

func must[T any](value T, err error) T {
	ok(err)
	return value
}

func ok(err error) {
	if err != nil {
		panic(err)
	}
}

func errorOf[T any](_ T, err error) error { return err }

var floatTypes = []DType{Float32, Float16, BFloat16}

// randomTensor holds seeded values from -1 to 1.
func randomTensor(s *Stream, seed int64, dtype DType, shape ...int) *Tensor {
	length := 1
	for _, size := range shape {
		length *= size
	}
	random, data := rand.New(rand.NewSource(seed)), make([]float32, length)
	for i := range data {
		data[i] = 2*random.Float32() - 1
	}
	return must(FromFloat32(s, dtype, data, shape...))
}

func int32s(s *Stream, values ...int32) *Tensor { return must(FromSlice(s, values)) }

// valuesOf reads a floating-point tensor exactly.
func valuesOf(tensor *Tensor) []float64 {
	if tensor.DType() == Float64 {
		return must(ToSlice[float64](tensor))
	}
	return convert(must(ToFloat32(tensor)), func(value float32) float64 { return float64(value) })
}

// A few roundings of the type, for results near 1.
var tolerances = map[DType]float64{Float64: 1e-12, Float32: 1e-5, Float16: 0x1p-9, BFloat16: 0x1p-6}

// requireClose compares a tensor with a float64 reference, within the tolerance of its type.
func requireClose(t *testing.T, got *Tensor, want []float64) {
	t.Helper()
	if problem := mismatch(valuesOf(got), want, tolerances[got.DType()]); problem != nil {
		t.Fatalf("%v: %v", got, problem)
	}
}

func mismatch(got, want []float64, tolerance float64) error {
	if len(got) != len(want) {
		return fmt.Errorf("%d elements; want %d", len(got), len(want))
	}
	for i, value := range got {
		limit := tolerance * math.Max(1, math.Abs(want[i]))
		if value != want[i] && (math.IsInf(limit, 0) || !(math.Abs(value-want[i]) <= limit)) {
			return fmt.Errorf("element %d is %v; want %v", i, value, want[i])
		}
	}
	return nil
}

func requireEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %v; want %v", got, want)
	}
}

func requireError(t *testing.T, err error, code Code, text string) {
	t.Helper()
	if !errors.Is(err, code) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %q; want %q with %q", err, code, text)
	}
}

// faultOf returns a call's fault, which the CPU reports at once and a GPU later.
func faultOf(s *Stream, err error) error {
	if err != nil {
		return err
	}
	return s.Synchronize()
}
