package serrate

import (
	"math"
	"testing"
)

func dot(a, b *Tensor) (sum float64) {
	others := valuesOf(b)
	for i, value := range valuesOf(a) {
		sum += value * others[i]
	}
	return sum
}

// requireSlope checks a gradient against the change of the loss when input is moved a little each way.
func requireSlope(t *testing.T, s *Stream, name string, input **Tensor, gradient *Tensor, loss func() float64) {
	t.Helper()
	const step = 0.01
	original, direction := *input, randomTensor(s, 99, Float32, (*input).Shape()...)
	lossAt := func(distance float64) float64 {
		values := must(ToFloat32(original))
		for i, part := range valuesOf(direction) {
			values[i] += float32(distance * part)
		}
		*input = must(FromFloat32(s, Float32, values, original.Shape()...))
		defer func() { *input = original }()
		return loss()
	}
	got, want := dot(gradient, direction), (lossAt(step)-lossAt(-step))/(2*step)
	if !(math.Abs(got-want) <= 0.002*(1+math.Abs(want))) {
		t.Errorf("the slope along %s is %v; want %v", name, got, want)
	}
}

func TestAttentionBackwardPredictsTheForwardPass(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		s := ctx.Stream
		random := func(seed int64, shape ...int) *Tensor { return randomTensor(s, seed, Float32, shape...) }
		q, k, v, gradOut := random(1, 9, 2, 16), random(2, 12, 1, 16), random(3, 12, 1, 16), random(4, 9, 2, 16)
		o := AttentionBackwardOptions{
			Forward: AttentionOptions{
				QOffsets: int32s(s, 0, 4, 9), KVOffsets: int32s(s, 0, 5, 12), Scale: 0.7, Softcap: 3, Window: &Window{4, 2},
				Align: TopLeft, Bias: random(5, 5, 7), BlockBias: random(6, 55), RelativeBias: random(7, 2, 5),
				Sinks: random(8, 2), ALiBiSlopes: random(9, 2), Dropout: Dropout{Rate: 0.3, Seed: 1, Offset: 2},
				LSE: random(0, 2, 9),
			},
			GradLSE: random(10, 2, 9), Deterministic: true, GradBias: random(0, 5, 7), GradBlockBias: random(0, 55),
			GradRelativeBias: random(0, 2, 5), GradSinks: random(0, 2),
		}
		f := &o.Forward
		g := must(s.AttentionBackward(gradOut, q, k, v, must(s.Attention(q, k, v, f)), f.LSE, &o))
		loss := func() float64 { return dot(must(s.Attention(q, k, v, f)), gradOut) + dot(f.LSE, o.GradLSE) }
		requireSlope(t, s, "q", &q, g.Q, loss)
		requireSlope(t, s, "k", &k, g.K, loss)
		requireSlope(t, s, "v", &v, g.V, loss)
		requireSlope(t, s, "bias", &f.Bias, o.GradBias, loss)
		requireSlope(t, s, "block bias", &f.BlockBias, o.GradBlockBias, loss)
		requireSlope(t, s, "relative bias", &f.RelativeBias, o.GradRelativeBias, loss)
		requireSlope(t, s, "sinks", &f.Sinks, o.GradSinks, loss)
		requireError(t, errorOf(s.AttentionBackward(gradOut, q, k, v, gradOut, nil, &o)), ErrInvalidArgument, "lse")
		f.Dropout.Rate = 1
		requireClose(t, must(s.Attention(q, k, v, f)), make([]float64, 9*2*16))
	})
}

func TestBlockBackwardPredictsTheForwardPass(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		s := ctx.Stream
		random := func(seed int64, shape ...int) *Tensor { return randomTensor(s, seed, Float32, shape...) }
		x, gradOut := random(1, 9, 4), random(2, 9, 4)
		first, last := Projection{random(3, 12, 4), random(4, 12)}, Projection{random(5, 4, 4), random(6, 4)}
		frame := BlockOptions{NormScale: random(7, 4), NormBias: random(8, 4), Epsilon: 0.5, Dropout: Dropout{Rate: 0.2}}
		requireSlopes := func(g *BlockGradients, o *BlockOptions, loss func() float64) {
			requireSlope(t, s, "x", &x, g.X, loss)
			requireSlope(t, s, "the first weight", &first.Weight, g.First.Weight, loss)
			requireSlope(t, s, "the first bias", &first.Bias, g.First.Bias, loss)
			requireSlope(t, s, "the last weight", &last.Weight, g.Last.Weight, loss)
			requireSlope(t, s, "the last bias", &last.Bias, g.Last.Bias, loss)
			requireSlope(t, s, "the norm's scale", &o.NormScale, g.NormScale, loss)
			requireSlope(t, s, "the norm's bias", &o.NormBias, g.NormBias, loss)
		}

		a := FusedAttentionOptions{
			BlockOptions: frame, Offsets: int32s(s, 0, 4, 9), AttentionDropoutRate: 0.3, Sinks: random(9, 2),
			GradSinks: random(0, 2),
		}
		loss := func() float64 { return dot(must(s.FusedAttention(x, first, last, 2, &a)), gradOut) }
		requireSlopes(must(s.FusedAttentionBackward(gradOut, x, first, last, 2, &a)), &a.BlockOptions, loss)
		requireSlope(t, s, "sinks", &a.Sinks, a.GradSinks, loss)

		last.Weight = random(5, 4, 12)
		f := FusedFeedforwardOptions{BlockOptions: frame, ActivationDropoutRate: 0.3}
		f.Gate.Weight = random(9, 12, 4)
		loss = func() float64 { return dot(must(s.FusedFeedforward(x, first, last, SiLU, &f)), gradOut) }
		g := must(s.FusedFeedforwardBackward(gradOut, x, first, last, SiLU, &f))
		requireSlopes(g, &f.BlockOptions, loss)
		requireSlope(t, s, "the gate", &f.Gate.Weight, g.Gate.Weight, loss)
		requireEqual(t, g.Gate.Bias, nil)
	})
}
