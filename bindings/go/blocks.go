package serrate

import "serrate/internal/native"

// WeightLayout is the order of the axes of a block's weights of rank 2.
type WeightLayout int32

// The layouts. Shapes in this package are given as [out, in].
const (
	WeightsOutIn WeightLayout = native.SERRATE_WEIGHTS_OUT_IN // As in PyTorch.
	WeightsInOut WeightLayout = native.SERRATE_WEIGHTS_IN_OUT // As in Paddle and ONNX.
)

// Projection is a weight, [out, in] and of x's type, and an optional bias, [out] and of x's type or float32.
type Projection struct {
	Weight, Bias *Tensor
}

// BlockOptions are the options of both fused blocks. With f for its own work, a block computes norm(x + f(x)). The
// zero value of each field is its default.
type BlockOptions struct {
	NormScale, NormBias *Tensor // [width], of x's type or float32.
	Epsilon             float64 // As in [NormOptions].
	RMS                 bool    // RMSNorm in place of LayerNorm.
	PreNorm             bool    // Computes x + f(norm(x)).
	OmitResidual        bool    // x is not added to the result of f.
	WeightLayout        WeightLayout
	AllowTF32           bool    // A GPU may round float32 operands to TF32, which is faster.
	Dropout             Dropout // Applied to the result of f.
	Out                 *Tensor // Receives the result, in place of a new tensor. It may be x.
}

// FusedFeedforwardOptions are the options of [Stream.FusedFeedforward].
type FusedFeedforwardOptions struct {
	BlockOptions
	Gate Projection // Shaped like up. It makes f(h) = down(activation(gate(h)) * up(h)).
	// ActivationDropoutRate is that of a second dropout, of the input of down. The rest comes from Dropout.
	ActivationDropoutRate float64
}

// FusedFeedforward runs a block whose f(h) is down(activation(up(h))). x is [..., width].
func (s *Stream) FusedFeedforward(
	x *Tensor, up, down Projection, activation Activation, options *FusedFeedforwardOptions,
) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	args := c.feedforwardBlock(x, up, down, activation, o)
	return prepare(c, native.FusedFeedforwardOperation, args).result("out", &args.Out, o.Out)
}

func (c *call) feedforwardBlock(
	x *Tensor, up, down Projection, activation Activation, o *FusedFeedforwardOptions,
) *native.FusedFeedforwardArgs {
	d := &o.Dropout
	return &native.FusedFeedforwardArgs{
		X: c.use(x), Activation: int32(activation),
		UpWeight: c.use(up.Weight), UpBias: c.use(up.Bias), DownWeight: c.use(down.Weight), DownBias: c.use(down.Bias),
		GateWeight: c.use(o.Gate.Weight), GateBias: c.use(o.Gate.Bias),
		NormScale: c.use(o.NormScale), NormBias: c.use(o.NormBias), Epsilon: o.Epsilon, NormKind: normKind(o.RMS),
		PreNorm: flag(o.PreNorm), OmitResidual: flag(o.OmitResidual),
		WeightLayout: int32(o.WeightLayout), AllowTf32: flag(o.AllowTF32),
		DropoutRate: d.Rate, DropoutSeed: d.Seed, DropoutOffset: d.Offset, DropoutState: c.use(d.State),
		DropoutMode: d.mode(), DropoutInference: flag(d.Inference), ActivationDropoutRate: o.ActivationDropoutRate,
	}
}
