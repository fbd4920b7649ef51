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
