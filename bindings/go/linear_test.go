package serrate

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestLinear(t *testing.T) {
	functions := map[Activation]func(float64) float64{
		NoActivation: func(x float64) float64 { return x },
		ReLU:         func(x float64) float64 { return math.Max(x, 0) },
		SiLU:         func(x float64) float64 { return x / (1 + math.Exp(-x)) },
		GELU:         func(x float64) float64 { return x / 2 * (1 + math.Erf(x/math.Sqrt2)) },
		GELUTanh:     func(x float64) float64 { return x / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x))) },
	}
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		for _, dtype := range []DType{Float32, Float16, BFloat16} {
			x, weight := randomTensor(ctx.Stream, 1, dtype, 2, 3, 8), randomTensor(ctx.Stream, 2, dtype, 5, 8)
			bias := randomTensor(ctx.Stream, 3, dtype, 5)
			xs, weights, biases := valuesOf(x), valuesOf(weight), valuesOf(bias)
			for activation, function := range functions {
				want := make([]float64, 30)
				for i := range want {
					for k := 0; k < 8; k++ {
						want[i] += xs[i/5*8+k] * weights[i%5*8+k]
					}
					want[i] = function(want[i] + biases[i%5])
				}
				out := must(ctx.Linear(x, weight, &LinearOptions{Bias: bias, Activation: activation}))
				requireEqual(t, out.Shape(), []int{2, 3, 5})
				requireClose(t, out, want)
			}
			requireError(t, errorOf(ctx.Linear(x, nil, nil)), ErrInvalidArgument, "weight is absent")
		}
	})
}

func TestInt8Products(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		floats := func(values []float32, shape ...int) *Tensor { return must(FromSlice(ctx.Stream, values, shape...)) }
		x := must(ctx.Quantize(floats([]float32{254, -5, 3, 0, 0, 0}, 2, 3), nil))
		requireEqual(t, must(ToSlice[int8](x.Values)), []int8{127, -2, 2, 0, 0, 0})
		requireEqual(t, valuesOf(x.Scale), []float64{2, 1})
		fixed := &QuantizeOptions{FixedScale: floats([]float32{0.5})}
		weight := must(ctx.Quantize(floats([]float32{0.5, 1, 0, -100, 0, 2}, 2, 3), fixed))
		requireEqual(t, must(ToSlice[int8](weight.Values)), []int8{1, 2, 0, -127, 0, 4})

		sums := must(ctx.MatmulInt8(x.Values, must(weight.Values.Transpose(0, 1)), nil))
		requireEqual(t, must(ToSlice[int32](sums)), []int32{123, -16121, 0, 0})
		scaled := must(ctx.Dequantize(Quantized{sums, x.Scale}, &DequantizeOptions{ColumnScale: weight.Scale}))
		requireEqual(t, valuesOf(scaled), []float64{123, -16121, 0, 0})
		options := &QuantizedLinearOptions{Bias: floats([]float32{1, 2}), Activation: ReLU, DType: BFloat16}
		out := must(ctx.QuantizedLinear(x, weight, options))
		requireEqual(t, out.DType(), BFloat16)
		requireEqual(t, valuesOf(out), []float64{124, 0, 1, 2})

		requireError(t, errorOf(ctx.MatmulInt8(x.Values, x.Values, nil)), ErrInvalidArgument, "read as [k, n]")
		requireError(t, errorOf(ctx.Quantize(nil, nil)), ErrInvalidArgument, "x is absent")
	})
}

func TestFp8Products(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		values := must(FromSlice(ctx.Stream, []float32{896, 34, -3}, 1, 3))
		x := must(ctx.Quantize(values, &QuantizeOptions{DType: Float8E4M3}))
		requireEqual(t, x.Values.DType(), Float8E4M3)
		requireEqual(t, valuesOf(must(ctx.Dequantize(x, nil))), []float64{896, 32, -3})
		small := must(ctx.Quantize(must(FromSlice(ctx.Stream, []float32{0, 1, 2}, 1, 3)),
			&QuantizeOptions{DType: Float8E4M3, FixedScale: x.Scale}))
		requireEqual(t, valuesOf(must(ctx.QuantizedLinear(x, small, nil))), []float64{26})
	})
}

func TestTuning(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		path := filepath.Join(t.TempDir(), "tuning.txt")
		tuned, err := ctx.Tune(20, 64, 48, Int8, &TuneOptions{Budget: 50 * time.Millisecond})
		ok(ctx.SaveTuning(path))
		if ctx.Device().Type == CPU {
			requireError(t, err, ErrUnsupported, "nothing to tune")
		} else {
			ok(err)
			requireEqual(t, tuned.Tuned > 0 && tuned.Tuned <= tuned.Untuned, true)
			requireEqual(t, strings.Contains(string(must(os.ReadFile(path))), "m=32 k=64 n=48 -> "+tuned.Choice), true)
		}
		ok(ctx.LoadTuning(path))
		ok(os.WriteFile(path, []byte("serrate-tuning 1\nnonsense\n"), 0o600))
		requireError(t, ctx.LoadTuning(path), ErrFile, "line 2")
		requireError(t, ctx.SaveTuning(path+"\x00x"), ErrInvalidArgument, "zero byte")
	})
}
