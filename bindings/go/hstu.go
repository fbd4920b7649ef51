package serrate

import "serrate/internal/native"

// HSTUOptions are the options of [Stream.HSTUAttention]. The zero value of each field is its default.
type HSTUOptions struct {
	QOffsets, KVOffsets *Tensor // As in [AttentionOptions]. A sequence's queries are the last positions of its keys.
	Alpha               float64 // By default 1 / sqrt(dim).

	// Contexts and Targets are [batch], int32 or int64: how many of each sequence's first keys are contextual, and how
	// many of its last are targets.
	Contexts, Targets *Tensor
	// ContextCount and TargetCount take their place, with one count for every sequence that is not empty.
	ContextCount, TargetCount int
	TargetGroupSize           int // Targets form groups of this many, from the first on. By default 1.
	// Window, if positive, lets a query that is not contextual see only so many positions before its own. The targets
	// share one position, and so do the contextual tokens.
	Window int
	// FullAttentionRows, if positive, frees the last so many rows of the history from the window, and the targets too.
	FullAttentionRows int

	// PositionBias is like RelativeBias of [AttentionOptions], and finite.
	PositionBias *Tensor
	// TimeBias is [buckets] or [heads, buckets]. Where a query and a key are d apart in time, entry
	// floor(ln(max(|d|, 1)) / 0.301) is added, or the last if there are fewer.
	TimeBias *Tensor
	// Timestamps has an int32 or int64 for each key, and QTimestamps for each query. By default a query has the time of
	// the next key, and a sequence's last one its own.
	Timestamps, QTimestamps *Tensor

	AllowTF32 bool    // As in [AttentionOptions].
	Out       *Tensor // Receives the result, in place of a new tensor.
	Status    *Tensor // See [StatusSize].
}

// HSTUAttention computes scale * silu(alpha * (q * k + biases)) * v over the visible pairs of packed sequences, which
// are [tokens, heads, dim]. scale is the model's constant, usually 1 / its longest length.
//
// A contextual token sees every key but the targets. The history sees the keys up to itself. A target sees every key but
// the targets, and those of its own group up to itself. The result has q's type and shape, with v's last size.
func (s *Stream) HSTUAttention(q, k, v *Tensor, scale float64, options *HSTUOptions) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	args := c.hstuArgs(q, k, v, scale, o)
	return prepare(c, native.HstuAttentionOperation, args).result("out", &args.Out, o.Out)
}

func (c *call) hstuArgs(q, k, v *Tensor, scale float64, o *HSTUOptions) *native.HstuAttentionArgs {
	return &native.HstuAttentionArgs{
		Q: c.use(q), K: c.use(k), V: c.use(v), QOffsets: c.use(o.QOffsets), KvOffsets: c.use(o.KVOffsets),
		Contexts: c.use(o.Contexts), Targets: c.use(o.Targets),
		ContextCount: int64(o.ContextCount), TargetCount: int64(o.TargetCount), TargetGroupSize: int64(o.TargetGroupSize),
		Window: int64(o.Window), FullAttentionRows: int64(o.FullAttentionRows),
		PositionBias: c.use(o.PositionBias), TimeBias: c.use(o.TimeBias),
		Timestamps: c.use(o.Timestamps), QTimestamps: c.use(o.QTimestamps),
		Scale: scale, Alpha: o.Alpha, AllowTf32: flag(o.AllowTF32), Status: c.use(o.Status),
	}
}

// HSTUBackwardOptions are the options of [Stream.HSTUAttentionBackward]. The zero value of each field is its default.
type HSTUBackwardOptions struct {
	Forward       HSTUOptions // As the forward call had them. Its Out and Status are not used.
	Deterministic bool        // The same call gives the same bits. The CPU always does.

	GradQ, GradK, GradV *Tensor // Receive the results, in place of new tensors.
	// These receive the gradients of the biases. Each is float32 and contiguous, with the shape of its table.
	GradPositionBias, GradTimeBias *Tensor
	Status                         *Tensor // See [StatusSize].
}

var hstuBackwardArgs = converter[native.HstuAttentionBackwardArgs, native.HstuAttentionArgs]()

// HSTUAttentionBackward returns the gradients of [Stream.HSTUAttention], whose result it does not need.
func (s *Stream) HSTUAttentionBackward(
	gradOut, q, k, v *Tensor, scale float64, options *HSTUBackwardOptions,
) (*AttentionGradients, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	f := o.Forward
	f.Status = o.Status
	args := hstuBackwardArgs(c.hstuArgs(q, k, v, scale, &f))
	args.GradOut, args.Deterministic = c.use(gradOut), flag(o.Deterministic)
	args.GradPositionBias, args.GradTimeBias = c.use(o.GradPositionBias), c.use(o.GradTimeBias)
	p := prepare(c, native.HstuAttentionBackwardOperation, args)
	g := &AttentionGradients{
		Q: p.output("grad_q", &args.GradQ, o.GradQ),
		K: p.output("grad_k", &args.GradK, o.GradK),
		V: p.output("grad_v", &args.GradV, o.GradV),
	}
	return result(g, p.run())
}
