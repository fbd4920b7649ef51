package serrate

import (
	"math"
	"testing"
)

// With keys of zero, attention gives the mean of the values in the cache.
func TestAttentionReadsWhatWasAppended(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		s := ctx.Stream
		cache := KVCache{
			K: must(s.Zeros(Float8E4M3, 3, 2, 1, 2)), V: must(s.Zeros(Float8E4M3, 3, 2, 1, 2)),
			Lengths: must(s.Zeros(Int32, 1)), PageTable: must(FromSlice(s, []int32{2, 0}, 1, 2)),
			VScale: must(FromSlice(s, []float32{0.5})),
		}
		k, v := must(s.Zeros(Float32, 3, 1, 2)), must(FromSlice(s, []float32{1, 2, 3, 4, 5, 12}, 3, 1, 2))
		requireEqual(t, must(s.AppendToCache(k, v, cache, nil)), nil)
		requireClose(t, must(s.Attention(must(k.Narrow(0, 0, 1)), cache.K, cache.V, &AttentionOptions{
			KVLengths: cache.Lengths, PageTable: cache.PageTable, VScale: cache.VScale,
		})), []float64{3, 6})
		if stored := must(ToSlice[F8](cache.V)); stored[8] != 0x40 { // 2, at the start of page 2.
			t.Errorf("the cache holds %v", stored)
		}
		_, err := s.AppendToCache(k, v, cache, nil)
		if err == nil {
			err = s.Synchronize()
		}
		requireError(t, err, ErrFault, "sequence 0 would have 6 keys")
	})
}

func TestRotaryTurnsPairs(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		s := ctx.Stream
		cos, sin := must(FromSlice(s, []float32{1, 1, 0, 0}, 2, 2)), must(FromSlice(s, []float32{0, 0, 1, -1}, 2, 2))
		x, start := must(FromSlice(s, []float32{1, 2, 3, 4}, 1, 1, 4)), must(FromSlice(s, []int32{1}))
		requireClose(t, must(s.Rotary(x, Rotation{cos, sin, false}, &RotaryOptions{StartPositions: start})),
			[]float64{-3, 4, 1, -2})
		cache := KVCache{K: must(s.Zeros(Float32, 1, 2, 1, 4)), V: must(s.Zeros(Float32, 1, 2, 1, 4)), Lengths: start}
		q := must(FromSlice(s, []float32{5, 6, 7, 8}, 1, 1, 4))
		rotated := must(s.AppendToCache(x, x, cache, &AppendOptions{Rotation: Rotation{cos, sin, true}, Q: q}))
		requireClose(t, cache.K, []float64{0, 0, 0, 0, -2, 1, 4, -3})
		requireClose(t, rotated, []float64{-6, 5, 8, -7})
		requireClose(t, q, []float64{5, 6, 7, 8})
	})
}

func TestMergeWeighsByLogSumExp(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		s := ctx.Stream
		part := func(value float32, total float64) AttentionResult {
			lse := must(FromSlice(s, []float32{float32(math.Log(total))}, 1, 1))
			return AttentionResult{must(FromSlice(s, []float32{value}, 1, 1, 1)), lse}
		}
		merged := must(s.MergeAttention(part(8, 1), part(4, 3), AttentionResult{}))
		requireClose(t, merged.Out, []float64{5})
		requireClose(t, merged.LSE, []float64{math.Log(4)})
	})
}

func TestABlockContinuesFromItsCache(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		s := ctx.Stream
		x := randomTensor(s, 1, Float32, 5, 8)
		qkv := Projection{Weight: randomTensor(s, 2, Float32, 24, 8)}
		output := Projection{Weight: randomTensor(s, 3, Float32, 8, 8)}
		options := &FusedAttentionOptions{Causal: true}
		options.Rotation = Rotation{Cos: randomTensor(s, 4, Float32, 5, 2), Sin: randomTensor(s, 5, Float32, 5, 2)}
		whole := valuesOf(must(s.FusedAttention(x, qkv, output, 2, options)))
		options.Cache = KVCache{
			K: must(s.Empty(Float32, 1, 5, 2, 4)), V: must(s.Empty(Float32, 1, 5, 2, 4)), Lengths: must(s.Zeros(Int64, 1)),
		}
		must(s.FusedAttention(must(x.Narrow(0, 0, 4)), qkv, output, 2, options))
		requireClose(t, must(s.FusedAttention(must(x.Narrow(0, 4, 1)), qkv, output, 2, options)), whole[32:])
	})
}

func TestALatentCacheHoldsItsValuesInItsKeys(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		s := ctx.Stream
		values := func(keys *Tensor) *Tensor { return must(keys.Narrow(-1, 0, 512)) }
		pool := must(s.Zeros(BFloat16, 1, 8, 1, 576))
		cache := KVCache{K: pool, V: values(pool), Lengths: int32s(s, 0)}
		q, k := randomTensor(s, 1, BFloat16, 1, 16, 576), randomTensor(s, 2, BFloat16, 5, 1, 576)
		prompt, token := must(k.Narrow(0, 0, 4)), must(k.Narrow(0, 4, 1))
		must(s.AppendToCache(prompt, nil, cache, nil))
		must(s.AppendToCache(token, values(token), cache, nil))
		want, _ := referenceAttention(q, k, values(k), []sequence{{0, 1, 0, 5}},
			func(dot float64, _ scorePoint) float64 { return dot / 24 }, nil)
		requireClose(t, must(s.Attention(q, cache.K, cache.V, &AttentionOptions{KVLengths: cache.Lengths})), want)
	})
}

func TestAttentionTakesFP8Queries(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		s := ctx.Stream
		scale := must(FromSlice(s, []float32{0.125}))
		// FP8 holds these eighths exactly, and a GPU adds up their products exactly.
		rounded := func(seed int) (narrow, wide *Tensor) {
			data := make([]float32, 5*2*16)
			for i := range data {
				data[i] = float32((i*i+seed*i)%17-8) / 8
			}
			wide = must(FromSlice(s, data, 5, 2, 16))
			return must(s.Quantize(wide, &QuantizeOptions{FixedScale: scale, DType: Float8E4M3})).Values, wide
		}
		q, wideQ := rounded(1)
		k, wideK := rounded(2)
		v, wideV := rounded(3)
		want, _ := referenceAttention(wideQ, wideK, wideV, []sequence{{0, 5, 0, 5}},
			func(dot float64, at scorePoint) float64 { return dot / 4 * float64(1+at.head) }, nil)
		options := AttentionOptions{QScale: must(FromSlice(s, []float32{0.125, 0.25})), KScale: scale, VScale: scale}
		for asked, got := range map[DType]DType{noDType: BFloat16, Float16: Float16, Float32: Float32} {
			options.DType = asked
			out := must(s.Attention(q, k, v, &options))
			requireEqual(t, out.DType(), got)
			requireClose(t, out, want)
		}
		options.DType = noDType
		backward := &AttentionBackwardOptions{Forward: AttentionOptions{QScale: scale}}
		requireError(t, errorOf(s.AttentionBackward(wideQ, q, k, v, wideQ, nil, backward)), ErrUnsupported, "no gradient")
		requireError(t, errorOf(s.Attention(wideQ, k, v, &options)), ErrInvalidArgument, "q_scale is given, but q is")
	})
}
