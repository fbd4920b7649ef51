package serrate

import "serrate/internal/native"

// BlockGradients are the gradients of a block's input and parameters, each with that tensor's shape and type. That of
// an absent parameter is nil.
type BlockGradients struct {
	X, NormScale, NormBias *Tensor
	First, Gate, Last      Projection // First is qkv or up, and Last is output or down.
}

func (c *call) like(t *Tensor) *Tensor { return c.output(nil, t.DType(), t.Shape()...) }

func (c *call) blockGradients(x *Tensor, first, gate, last Projection, o *BlockOptions) *BlockGradients {
	like := func(p Projection) Projection { return Projection{c.like(p.Weight), c.like(p.Bias)} }
	return &BlockGradients{c.like(x), c.like(o.NormScale), c.like(o.NormBias), like(first), like(gate), like(last)}
}

// FusedAttentionBackward returns the gradients of [Stream.FusedAttention], whose arguments it takes again; Out and LSE
// are not used. It repeats what it needs of that call. What rows of padding hold reaches no gradient.
func (s *Stream) FusedAttentionBackward(
	gradOut, x *Tensor, qkv, output Projection, heads int, options *FusedAttentionOptions,
) (*BlockGradients, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	g, args := c.blockGradients(x, qkv, Projection{}, output, &o.BlockOptions), c.attentionBlock(x, qkv, output, heads, o)
	c.setAttentionGradients(args, gradOut, g, o)
	return result(g, run(c, native.FusedAttentionBackwardWorkspaceSize, native.FusedAttentionBackward, args))
}

func (c *call) setAttentionGradients(
	args *native.FusedAttentionArgs, gradOut *Tensor, g *BlockGradients, o *FusedAttentionOptions,
) {
	args.GradOut, args.GradX = c.use(gradOut), c.use(g.X)
	args.GradNormScale, args.GradNormBias = c.use(g.NormScale), c.use(g.NormBias)
	args.GradQkvWeight, args.GradQkvBias = c.use(g.First.Weight), c.use(g.First.Bias)
	args.GradOutWeight, args.GradOutBias = c.use(g.Last.Weight), c.use(g.Last.Bias)
	args.GradLse, args.GradSinks, args.GradBias = c.use(o.GradLSE), c.use(o.GradSinks), c.use(o.GradBias)
	args.GradBlockBias, args.GradRelativeBias = c.use(o.GradBlockBias), c.use(o.GradRelativeBias)
	args.Deterministic = flag(o.Deterministic)
}

// FusedFeedforwardBackward is the same for [Stream.FusedFeedforward]. Every row counts in the parameters' gradients, so
// a row of padding needs a finite x and a gradOut of zeros.
func (s *Stream) FusedFeedforwardBackward(
	gradOut, x *Tensor, up, down Projection, activation Activation, options *FusedFeedforwardOptions,
) (*BlockGradients, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	g, args := c.blockGradients(x, up, o.Gate, down, &o.BlockOptions), c.feedforwardBlock(x, up, down, activation, o)
	c.setFeedforwardGradients(args, gradOut, g)
	return result(g, run(c, native.FusedFeedforwardBackwardWorkspaceSize, native.FusedFeedforwardBackward, args))
}

func (c *call) setFeedforwardGradients(
	args *native.FusedFeedforwardArgs, gradOut *Tensor, g *BlockGradients,
) {
	args.GradOut, args.GradX = c.use(gradOut), c.use(g.X)
	args.GradNormScale, args.GradNormBias = c.use(g.NormScale), c.use(g.NormBias)
	args.GradUpWeight, args.GradUpBias = c.use(g.First.Weight), c.use(g.First.Bias)
	args.GradGateWeight, args.GradGateBias = c.use(g.Gate.Weight), c.use(g.Gate.Bias)
	args.GradDownWeight, args.GradDownBias = c.use(g.Last.Weight), c.use(g.Last.Bias)
}
