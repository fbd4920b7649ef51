package serrate

import "serrate/internal/native"

// BlockGradients are the gradients of a block's input and parameters, each with that tensor's shape and type. That of
// an absent parameter is nil.
type BlockGradients struct {
	X, NormScale, NormBias *Tensor
	First, Gate, Last      Projection // First is qkv or up, and Last is output or down.
}

// FusedAttentionBackward returns the gradients of [Stream.FusedAttention], whose arguments it takes again; Out and LSE
// are not used. It repeats what it needs of that call. What rows of padding hold reaches no gradient.
func (s *Stream) FusedAttentionBackward(
	gradOut, x *Tensor, qkv, output Projection, heads int, options *FusedAttentionOptions,
) (*BlockGradients, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	args := c.attentionBlock(x, qkv, output, heads, o)
	args.GradOut, args.Deterministic = c.use(gradOut), flag(o.Deterministic)
	args.GradLse, args.GradSinks, args.GradBias = c.use(o.GradLSE), c.use(o.GradSinks), c.use(o.GradBias)
	args.GradBlockBias, args.GradRelativeBias = c.use(o.GradBlockBias), c.use(o.GradRelativeBias)
	p := prepare(c, native.FusedAttentionBackwardOperation, args)
	g := &BlockGradients{
		X:         p.output("grad_x", &args.GradX, nil),
		NormScale: p.output("grad_norm_scale", &args.GradNormScale, nil),
		NormBias:  p.output("grad_norm_bias", &args.GradNormBias, nil),
	}
	g.First.Weight = p.output("grad_qkv_weight", &args.GradQkvWeight, nil)
	g.First.Bias = p.output("grad_qkv_bias", &args.GradQkvBias, nil)
	g.Last.Weight = p.output("grad_out_weight", &args.GradOutWeight, nil)
	g.Last.Bias = p.output("grad_out_bias", &args.GradOutBias, nil)
	return result(g, p.run())
}

// FusedFeedforwardBackward is the same for [Stream.FusedFeedforward]. Every row counts in the parameters' gradients, so
// a row of padding needs a finite x and a gradOut of zeros.
func (s *Stream) FusedFeedforwardBackward(
	gradOut, x *Tensor, up, down Projection, activation Activation, options *FusedFeedforwardOptions,
) (*BlockGradients, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	args := c.feedforwardBlock(x, up, down, activation, o)
	args.GradOut = c.use(gradOut)
	p := prepare(c, native.FusedFeedforwardBackwardOperation, args)
	g := &BlockGradients{
		X:         p.output("grad_x", &args.GradX, nil),
		NormScale: p.output("grad_norm_scale", &args.GradNormScale, nil),
		NormBias:  p.output("grad_norm_bias", &args.GradNormBias, nil),
	}
	g.First.Weight = p.output("grad_up_weight", &args.GradUpWeight, nil)
	g.First.Bias = p.output("grad_up_bias", &args.GradUpBias, nil)
	g.Gate.Weight = p.output("grad_gate_weight", &args.GradGateWeight, nil)
	g.Gate.Bias = p.output("grad_gate_bias", &args.GradGateBias, nil)
	g.Last.Weight = p.output("grad_down_weight", &args.GradDownWeight, nil)
	g.Last.Bias = p.output("grad_down_bias", &args.GradDownBias, nil)
	return result(g, p.run())
}
