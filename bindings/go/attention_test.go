package serrate

import (
	"math"
	"testing"
)

// Query lengths 4, 0, 37 and 3, and key lengths 6, 2, 41 and 0. Two query rows belong to no sequence.
var raggedSequences = []sequence{{0, 4, 0, 6}, {4, 0, 6, 2}, {4, 37, 8, 41}, {41, 3, 49, 0}}

type attentionCase struct {
	options AttentionOptions
	rule    scoreRule
}

// optionCases are for 4 heads of size 64, whose default scale is 1/8.
func optionCases(s *Stream, dtype DType) map[string]attentionCase {
	bias, blocks := randomTensor(s, 4, dtype, 4, 1, 37, 41), randomTensor(s, 5, dtype, 4*6+37*41)
	relative, slopes := randomTensor(s, 6, Float32, 4, 7), must(FromSlice(s, []float32{0.5, 0.25, 0.125, 1}))
	biases, blockValues, relatives, slopeValues := valuesOf(bias), valuesOf(blocks), valuesOf(relative), valuesOf(slopes)
	visible := make([]bool, 41)
	for j := range visible {
		visible[j] = j%3 != 0
	}
	plain := func(dot float64, _ scorePoint) float64 { return dot / 8 }
	return map[string]attentionCase{
		"default":         {AttentionOptions{}, plain},
		"batch invariant": {AttentionOptions{BatchInvariant: true}, plain},
		"sinks":           {AttentionOptions{Sinks: must(FromSlice(s, []float32{3, -1, 0, 2}))}, plain},
		"scale":           {AttentionOptions{Scale: 0.3}, func(dot float64, _ scorePoint) float64 { return 0.3 * dot }},
		"zero scale": {AttentionOptions{Scale: math.SmallestNonzeroFloat64},
			func(float64, scorePoint) float64 { return 0 }},
		"softcap": {AttentionOptions{Scale: 1, Softcap: 2},
			func(dot float64, _ scorePoint) float64 { return 2 * math.Tanh(dot/2) }},
		"causal": {AttentionOptions{Causal: true},
			func(dot float64, at scorePoint) float64 { return keptIf(at.distance() <= 0, dot/8) }},
		"top left": {AttentionOptions{Causal: true, Align: TopLeft},
			func(dot float64, at scorePoint) float64 { return keptIf(at.j <= at.i, dot/8) }},
		"window": {AttentionOptions{Window: &Window{2, 0}},
			func(dot float64, at scorePoint) float64 {
				return keptIf(at.distance() >= -2 && at.distance() <= 0, dot/8)
			}},
		"half a window": {AttentionOptions{Window: &Window{Unbounded, 1}},
			func(dot float64, at scorePoint) float64 { return keptIf(at.distance() <= 1, dot/8) }},
		"widest window": {AttentionOptions{Window: &Window{math.MaxInt, math.MaxInt}}, plain},
		"bias": {AttentionOptions{Bias: bias},
			func(dot float64, at scorePoint) float64 { return dot/8 + biases[(at.b*37+at.i)*41+at.j] }},
		"mask": {AttentionOptions{Bias: must(FromSlice(s, visible))},
			func(dot float64, at scorePoint) float64 { return keptIf(visible[at.j], dot/8) }},
		"block bias": {AttentionOptions{BlockBias: blocks},
			func(dot float64, at scorePoint) float64 { return dot/8 + blockValues[at.b/2*4*6+at.i*at.keys+at.j] }},
		"relative bias": {AttentionOptions{RelativeBias: relative}, func(dot float64, at scorePoint) float64 {
			return dot/8 + relatives[at.head*7+3+int(math.Max(-3, math.Min(3, float64(at.distance()))))]
		}},
		"alibi": {AttentionOptions{ALiBiSlopes: slopes}, func(dot float64, at scorePoint) float64 {
			return dot/8 - slopeValues[at.head]*math.Abs(float64(at.distance()))
		}},
	}
}

func TestAttentionOptionsMatchTheReference(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		s := ctx.Stream
		for _, dtype := range floatTypes {
			q, k := randomTensor(s, 1, dtype, 46, 4, 64), randomTensor(s, 2, dtype, 49, 2, 64)
			v := randomTensor(s, 3, dtype, 49, 2, 64)
			for name, each := range optionCases(s, dtype) {
				t.Run(dtype.String()+"/"+name, func(t *testing.T) {
					o := each.options
					o.QOffsets, o.KVOffsets = int32s(s, 0, 4, 4, 41, 44), must(FromSlice(s, []int64{0, 6, 8, 49, 49}))
					o.LSE = must(s.Empty(Float32, 4, 46))
					var sinks []float64
					if o.Sinks != nil {
						sinks = valuesOf(o.Sinks)
					}
					out, lse := referenceAttention(q, k, v, raggedSequences, each.rule, sinks)
					requireClose(t, must(s.Attention(q, k, v, &o)), out)
					requireEqual(t, mismatch(valuesOf(o.LSE), lse, tolerances[dtype]), nil)
				})
			}
		}
	})
}

func quarter(dot float64, _ scorePoint) float64 { return dot / 4 }

func TestAttentionTakesPaddedInputWithLengths(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		s := ctx.Stream
		q, k := randomTensor(s, 1, Float32, 2, 5, 2, 16), randomTensor(s, 2, Float32, 2, 7, 2, 16)
		v := randomTensor(s, 3, Float32, 2, 7, 2, 24)
		want, _ := referenceAttention(q, k, v, []sequence{{0, 2, 0, 7}, {5, 5, 7, 3}}, quarter, nil)
		options := &AttentionOptions{QLengths: int32s(s, 2, 5), KVLengths: int32s(s, 7, 3)}
		out := must(s.Attention(q, k, v, options))
		requireEqual(t, out.Shape(), []int{2, 5, 2, 24})
		requireClose(t, out, want)

		options.AllowTF32 = true
		requireEqual(t, mismatch(valuesOf(must(s.Attention(q, k, v, options))), want, tolerances[Float16]), nil)
	})
}

func TestAttentionTakesViewsOfFusedTensors(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		fused, wide := randomTensor(ctx.Stream, 1, BFloat16, 9, 3, 2, 16), must(ctx.Zeros(BFloat16, 9, 2, 32))
		q, k, v := must(fused.Select(1, 0)), must(fused.Select(1, 1)), must(fused.Select(1, 2))
		given := must(wide.Narrow(-1, 16, 16))
		if must(ctx.Attention(q, k, v, &AttentionOptions{Out: given})) != given {
			t.Fatal("the result is not the tensor given")
		}
		want, _ := referenceAttention(q, k, v, []sequence{{0, 9, 0, 9}}, quarter, nil)
		requireClose(t, given, want)
		requireEqual(t, valuesOf(must(wide.Narrow(-1, 0, 16))), make([]float64, 9*2*16))
	})
}

func TestAttentionTakesAnEmptyBatch(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		x := must(ctx.Empty(Float16, 0, 2, 16))
		out := must(ctx.Attention(x, x, x, &AttentionOptions{QOffsets: int32s(ctx.Stream, 0)}))
		requireEqual(t, out.Shape(), []int{0, 2, 16})
		requireEqual(t, must(ToFloat32(out)), []float32{})
	})
}

func TestPaddedAttentionHasPaddlesMeaning(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		s, tokensFirst := ctx.Stream, func(x *Tensor) *Tensor { return must(x.Transpose(1, 2)) }
		for _, dtype := range floatTypes {
			q, k := randomTensor(s, 1, dtype, 2, 4, 6, 16), randomTensor(s, 2, dtype, 2, 2, 8, 16)
			v, mask := randomTensor(s, 3, dtype, 2, 2, 8, 16), randomTensor(s, 4, dtype, 2, 1, 6, 8)
			masks := valuesOf(mask)
			out := must(s.PaddedAttention(q, k, v, int32s(s, 6, 3), int32s(s, 2, 6),
				&PaddedAttentionOptions{Mask: mask, Scale: 0.5, Causal: true, PreCacheLength: 2}))
			want, _ := referenceAttention(tokensFirst(q), tokensFirst(k), tokensFirst(v),
				[]sequence{{0, 6, 0, 4}, {6, 3, 8, 8}}, func(dot float64, at scorePoint) float64 {
					return keptIf(at.j <= at.i, dot/2+masks[(at.b*6+at.i)*8+at.j])
				}, nil)
			requireClose(t, tokensFirst(out), want)
		}
	})
}

func TestAttentionNamesBadArguments(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		x, flat := must(ctx.Zeros(Float32, 4, 3, 8)), must(ctx.Zeros(Float32))
		out, err := ctx.Attention(x, must(x.Narrow(1, 0, 2)), x, nil)
		requireError(t, err, ErrInvalidArgument, "q has 3 heads and k has 2")
		requireEqual(t, out, nil)
		requireError(t, errorOf(ctx.Attention(nil, x, x, nil)), ErrInvalidArgument, "q is absent")
		requireError(t, errorOf(ctx.Attention(x, x, nil, nil)), ErrInvalidArgument, "v is absent")
		requireError(t, errorOf(ctx.Attention(flat, x, flat, nil)), ErrInvalidArgument, "q has shape []")
		requireError(t, errorOf(ctx.Attention(x, x, x, &AttentionOptions{Out: x})), ErrInvalidArgument, "out overlaps q")
		requireError(t, errorOf(ctx.Attention(x, x, x, &AttentionOptions{Window: &Window{-2, 0}})), ErrInvalidArgument,
			"Window is -2")
		wide := must(ctx.Zeros(Float32, 1, 1, 577))
		requireError(t, errorOf(ctx.Attention(wide, wide, wide, nil)), ErrUnsupported, "head size 577")
	})
}

func TestAnErrorNamesTheTensorWhoseLayoutIsRefused(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		x := must(ctx.Zeros(Float32, 4, 8, 8))
		requireEqual(t, errorOf(ctx.Attention(x, must(x.Transpose(1, 2)), x, nil)).(*Error).RefusedLayout, "k")
		requireEqual(t, errorOf(ctx.Attention(x, nil, x, nil)).(*Error).RefusedLayout, "")
	})
}
