package serrate

import (
	"math"
	"testing"
)

// Every score is 2, and key j has the value 2^j, so a result spells out which keys its query saw.
func TestHSTUSeesWhatItsOptionsSay(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		s := ctx.Stream
		ones := must(FromFloat32(s, Float32, []float32{1, 1, 1, 1, 1, 1, 1}, 7, 1, 1))
		v := must(FromFloat32(s, Float32, []float32{1, 2, 4, 8, 16, 32, 64}, 7, 1, 1))
		scale := (1 + math.Exp(-2)) / 2 / 128
		sees := func(o HSTUOptions, want ...float64) {
			t.Helper()
			o.Alpha = 2
			for i := range want {
				want[i] /= 128
			}
			requireClose(t, must(s.HSTUAttention(ones, ones, v, scale, &o)), want)
		}
		sees(HSTUOptions{Contexts: int32s(s, 2), Targets: int32s(s, 3), TargetGroupSize: 2}, 15, 15, 7, 15, 31, 63, 79)
		sees(HSTUOptions{ContextCount: 1, TargetCount: 2, Window: 1, FullAttentionRows: 1}, 31, 3, 6, 12, 31, 63, 95)
		_, err := s.HSTUAttention(ones, ones, v, scale, &HSTUOptions{TargetCount: 8})
		requireError(t, faultOf(s, err), ErrFault, "targets is 8 for sequence 0")
	})
}

func TestHSTUBackwardPredictsTheForwardPass(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		s := ctx.Stream
		random := func(seed int64, shape ...int) *Tensor { return randomTensor(s, seed, Float32, shape...) }
		q, k, v, gradOut := random(1, 5, 2, 16), random(2, 7, 1, 16), random(3, 7, 1, 8), random(4, 5, 2, 8)
		o := HSTUBackwardOptions{
			Forward: HSTUOptions{
				QOffsets: int32s(s, 0, 2, 5), KVOffsets: int32s(s, 0, 3, 7), TargetCount: 2,
				PositionBias: random(5, 2, 5), TimeBias: random(6, 12),
				Timestamps: int32s(s, 1, 5, 30, 2, 3, 9, 70), QTimestamps: int32s(s, 9, 31, 4, 20, 99),
			},
			Deterministic: true, GradPositionBias: random(0, 2, 5), GradTimeBias: random(0, 12),
		}
		f := &o.Forward
		g := must(s.HSTUAttentionBackward(gradOut, q, k, v, 0.5, &o))
		loss := func() float64 { return dot(must(s.HSTUAttention(q, k, v, 0.5, f)), gradOut) }
		requireSlope(t, s, "q", &q, g.Q, loss)
		requireSlope(t, s, "k", &k, g.K, loss)
		requireSlope(t, s, "v", &v, g.V, loss)
		requireSlope(t, s, "position bias", &f.PositionBias, o.GradPositionBias, loss)
		requireSlope(t, s, "time bias", &f.TimeBias, o.GradTimeBias, loss)
	})
}
