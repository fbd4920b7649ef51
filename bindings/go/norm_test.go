package serrate

import (
	"math"
	"testing"
)

// Small enough to vanish beside 1, so that the results below can be worked out by hand.
const noEpsilon = math.SmallestNonzeroFloat64

func rowOf(s *Stream, values ...float32) *Tensor { return must(FromSlice(s, values)) }

func matrixOf(s *Stream, columns int, values ...float32) *Tensor {
	return must(FromSlice(s, values, len(values)/columns, columns))
}

func TestNormsAndTheirFusedForms(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		s := ctx.Stream
		x, sum := matrixOf(s, 2, 0, 1, 4, -2), must(s.Empty(Float32, 2, 2))
		mean, variance := must(s.Empty(Float32, 2)), must(s.Empty(Float32, 2))
		options := NormOptions{Scale: rowOf(s, 2, 3), Bias: rowOf(s, 10, 20), XBias: rowOf(s, 0, 1),
			Residual: matrixOf(s, 2, 1, 5, 1, 2), Epsilon: noEpsilon, Sum: sum, Mean: mean, Variance: variance}
		requireClose(t, must(s.LayerNorm(x, &options)), []float64{8, 23, 12, 17})
		requireClose(t, sum, []float64{1, 7, 5, 1})
		requireClose(t, mean, []float64{4, 3})
		requireClose(t, variance, []float64{9, 4})
		requireClose(t, must(s.RMSNorm(sum, &NormOptions{NormRank: 2, Epsilon: 6})), []float64{0.2, 1.4, 1, 0.2})
		scales := must(s.Empty(Float32, 2))
		requireEqual(t, must(ToSlice[int8](must(s.LayerNorm(sum, &NormOptions{OutScale: scales})))), []int8{-127, 127, 127, -127})
		requireClose(t, scales, []float64{1.0 / 127, 1.0 / 127})
		requireError(t, errorOf(s.LayerNorm(nil, nil)), ErrInvalidArgument, "x is absent")
		requireError(t, errorOf(s.LayerNorm(x, &NormOptions{NormRank: 1 << 32})), ErrInvalidArgument, "NormRank is 4294967296")
	})
}

func TestDropoutDrawsTheDocumentedMask(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		s := ctx.Stream
		ones, sum := rowOf(s, 1, 1, 1, 1), must(s.Empty(Float32, 4))
		dropped := func(dropout Dropout) *Tensor {
			must(s.LayerNorm(ones, &NormOptions{Dropout: dropout, Sum: sum}))
			return sum
		}
		// Philox's first draws for a seed and an offset of zero are 0xe8d5, 0x6627, 0xc58d and 0xe169.
		requireClose(t, dropped(Dropout{Rate: 0.5, Seed: 3, Offset: 4, State: must(FromSlice(s, []int64{-3, -4}))}), []float64{2, 0, 2, 2})
		requireClose(t, dropped(Dropout{Rate: 0.25, DownscaleInInference: true, Inference: true}), []float64{0.75, 0.75, 0.75, 0.75})
	})
}

func TestNormGradients(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		s := ctx.Stream
		z, gradOut := matrixOf(s, 4, 1, -1, 1, -1), matrixOf(s, 4, 4, 0, 0, 0)
		empty := func(shape ...int) *Tensor { return must(s.Empty(Float32, shape...)) }
		options := NormBackwardOptions{Scale: rowOf(s, 2, 1, 1, 1), Epsilon: noEpsilon, GradSum: matrixOf(s, 4, 1, 1, 1, 1),
			Dropout: Dropout{Rate: 0.5}, GradResidual: empty(1, 4), GradScale: empty(4), GradBias: empty(4), GradXBias: empty(4)}
		requireClose(t, must(s.LayerNormBackward(gradOut, z, rowOf(s, 0), rowOf(s, 1), &options)), []float64{10, 0, -6, 2})
		requireClose(t, options.GradResidual, []float64{5, 1, -3, 1})
		requireClose(t, options.GradScale, []float64{4, 0, 0, 0})
		requireClose(t, options.GradBias, []float64{4, 0, 0, 0})
		requireClose(t, options.GradXBias, []float64{10, 0, -6, 2})
		requireClose(t, must(s.RMSNormBackward(gradOut, z, rowOf(s, 1), nil)), []float64{3, 1, -1, 1})
	})
}

func TestEmbeddingNorm(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		s := ctx.Stream
		lookups := []Lookup{{int32s(s, 1, 0), matrixOf(s, 2, 0, 5, 6, -1)}, {int32s(s, 0), matrixOf(s, 2, 1, 2)}}
		requireClose(t, must(s.EmbeddingNorm(lookups, &EmbeddingNormOptions{RMS: true})), []float64{1.4, 0.2, 0.2, 1.4})
		swapped := must(s.EmbeddingNorm([]Lookup{lookups[1], lookups[0]}, &EmbeddingNormOptions{RMS: true}))
		requireClose(t, swapped, []float64{1.4, 0.2, 0.2, 1.4})
		lookups[0].IDs = int32s(s, 1, 2)
		requireError(t, faultOf(s, errorOf(s.EmbeddingNorm(lookups, nil))), ErrFault, "ids_0 is 2 for row 1")
		requireError(t, errorOf(s.EmbeddingNorm(nil, nil)), ErrInvalidArgument, "table_0 is absent")
		requireError(t, errorOf(s.EmbeddingNorm(make([]Lookup, 5), nil)), ErrInvalidArgument, "5 look-ups")
	})
}

func TestRound(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		x := rowOf(ctx.Stream, -25, 2.5, 65)
		requireEqual(t, valuesOf(must(ctx.Round(x, nil))), []float64{-25, 3, 65})
		must(ctx.Round(x, &RoundOptions{Decimals: -1, Ties: TiesEven, Out: x}))
		requireEqual(t, valuesOf(x), []float64{-20, 0, 60})
	})
}

func TestFusedAttention(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		s := ctx.Stream
		// q and k are zero, so a token gets the mean of the values that it sees. The last row is in no sequence.
		x := matrixOf(s, 2, 1, 7, 7, 1, 5, 5, 9, 9)
		qkv := Projection{matrixOf(s, 6, 0, 0, 0, 0, 5, 0, 0, 0, 0, 0, 0, 5), nil}
		output := Projection{matrixOf(s, 2, 1, 0, 0, 1), rowOf(s, 100, 200)}
		options := FusedAttentionOptions{Offsets: int32s(s, 0, 2, 3), Causal: true,
			BlockOptions: BlockOptions{RMS: true, PreNorm: true, WeightLayout: WeightsInOut}}
		requireClose(t, must(s.FusedAttention(x, qkv, output, 1, &options)), []float64{102, 214, 111, 205, 110, 210, 0, 0})
		options.Window, options.OmitResidual = &Window{0, 0}, true
		requireClose(t, must(s.FusedAttention(x, qkv, output, 1, &options)), []float64{101, 207, 107, 201, 105, 205, 0, 0})
	})
}

func TestFusedFeedforward(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		s := ctx.Stream
		x := matrixOf(s, 2, 1, 2)
		up, down := Projection{matrixOf(s, 2, 1, 1, -1, -1), nil}, Projection{matrixOf(s, 2, 0, 9, 1, 9), rowOf(s, 0, 2)}
		options := FusedFeedforwardOptions{BlockOptions: BlockOptions{RMS: true, NormScale: rowOf(s, 5, 10)}}
		requireClose(t, must(s.FusedFeedforward(x, up, down, ReLU, &options)), []float64{1, 14})
		options.Gate = Projection{matrixOf(s, 2, 0, 0, 0, 0), rowOf(s, -1, -1)}
		requireClose(t, must(s.FusedFeedforward(x, up, down, ReLU, &options)), []float64{5 / math.Sqrt(8.5), 40 / math.Sqrt(8.5)})
	})
}
