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

// FusedAttentionOptions are the options of [Stream.FusedAttention].
type FusedAttentionOptions struct {
	BlockOptions
	KVHeads int // It divides the heads, and by default equals them.
	// Offsets and Lengths are QOffsets and QLengths of [AttentionOptions], which describes the rest too.
	Offsets, Lengths                                  *Tensor
	Scale, Softcap                                    float64
	Causal                                            bool
	Window                                            *Window
	Bias, BlockBias, RelativeBias, ALiBiSlopes, Sinks *Tensor
	LSE, Status                                       *Tensor
	// AttentionDropoutRate is that of a second dropout, of attention's weights. The rest comes from Dropout.
	AttentionDropoutRate float64

	Rotation Rotation // Rotates the queries and the keys.
	// Cache takes the tokens' keys and values, as in [Stream.AppendToCache]. The queries attend to all that it holds.
	Cache      KVCache
	NewLengths *Tensor // As in [AppendOptions].

	// Only the backward pass uses these, which are as in [AttentionBackwardOptions].
	GradLSE, GradBias, GradBlockBias, GradRelativeBias, GradSinks *Tensor
	Deterministic                                                 bool
}

// FusedAttention runs a block whose f is a QKV projection, self-attention and an output projection. x is packed, as
// [tokens, width] with offsets, or padded, as [batch, tokens, width] with lengths. qkv's weight has the rows for q,
// then k, then v, or is Paddle's [3, heads, dim, width]. A row of the result that belongs to no sequence is zero.
func (s *Stream) FusedAttention(
	x *Tensor, qkv, output Projection, heads int, options *FusedAttentionOptions,
) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	out := c.output(o.Out, x.DType(), x.Shape()...)
	args := c.attentionBlock(x, qkv, output, heads, o)
	args.Out, args.Lse = c.use(out), c.use(o.LSE)
	return result(out, run(c, native.FusedAttentionWorkspaceSize, native.FusedAttention, args))
}

func (c *call) attentionBlock(
	x *Tensor, qkv, output Projection, heads int, o *FusedAttentionOptions,
) *native.FusedAttentionArgs {
	d := &o.Dropout
	args := &native.FusedAttentionArgs{
		X: c.use(x), Heads: c.int32Of(heads, "heads"), KvHeads: c.int32Of(o.KVHeads, "KVHeads"),
		QkvWeight: c.use(qkv.Weight), QkvBias: c.use(qkv.Bias), OutWeight: c.use(output.Weight), OutBias: c.use(output.Bias),
		Offsets: c.use(o.Offsets), Lengths: c.use(o.Lengths), Status: c.use(o.Status),
		Bias: c.use(o.Bias), BlockBias: c.use(o.BlockBias), RelativeBias: c.use(o.RelativeBias),
		AlibiSlopes: c.use(o.ALiBiSlopes), Sinks: c.use(o.Sinks), Scale: o.Scale, Softcap: o.Softcap, Causal: flag(o.Causal),
		NormScale: c.use(o.NormScale), NormBias: c.use(o.NormBias), Epsilon: o.Epsilon, NormKind: normKind(o.RMS),
		PreNorm: flag(o.PreNorm), OmitResidual: flag(o.OmitResidual),
		WeightLayout: int32(o.WeightLayout), AllowTf32: flag(o.AllowTF32),
		DropoutRate: d.Rate, DropoutSeed: d.Seed, DropoutOffset: d.Offset, DropoutState: c.use(d.State),
		DropoutMode: d.mode(), DropoutInference: flag(d.Inference), AttentionDropoutRate: o.AttentionDropoutRate,
		KCache: c.use(o.Cache.K), VCache: c.use(o.Cache.V), PageTable: c.use(o.Cache.PageTable),
		CacheLengths: c.use(o.Cache.Lengths), NewCacheLengths: c.use(o.Cache.advanced(o.NewLengths)),
		KScale: c.use(o.Cache.KScale), VScale: c.use(o.Cache.VScale),
		Cos: c.use(o.Rotation.Cos), Sin: c.use(o.Rotation.Sin), Interleaved: flag(o.Rotation.Interleaved),
	}
	if o.Window != nil {
		args.LeftSpan, args.RightSpan = c.span(o.Window.Left), c.span(o.Window.Right)
	}
	return args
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
	out := c.output(o.Out, x.DType(), x.Shape()...)
	args := c.feedforwardBlock(x, up, down, activation, o)
	args.Out = c.use(out)
	return result(out, run(c, native.FusedFeedforwardWorkspaceSize, native.FusedFeedforward, args))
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
