package serrate

import "serrate/internal/native"

// AttentionBackwardOptions are the options of [Stream.AttentionBackward]. The zero value of each field is its default.
type AttentionBackwardOptions struct {
	Forward       AttentionOptions // As the forward call had them. Its Out, LSE, Status and BatchInvariant are not used.
	GradLSE       *Tensor          // The gradient of the log-sum-exp, if that was used too.
	Deterministic bool             // The same call gives the same bits. The CPU always does.

	GradQ, GradK, GradV *Tensor // Receive the results, in place of new tensors.
	// These receive the gradients of the score terms. Each is float32 and contiguous, with the shape of its term.
	GradBias, GradBlockBias, GradRelativeBias, GradSinks *Tensor
	Status                                               *Tensor // See [StatusSize].
}

// AttentionGradients are the gradients of attention's inputs, each with its input's shape and type.
type AttentionGradients struct {
	Q, K, V *Tensor
}

// AttentionBackward returns the gradients of [Stream.Attention], given its result out and its LSE. It computes the
// weights and the dropout mask again. Rows that belong to no sequence get zeros.
func (s *Stream) AttentionBackward(
	gradOut, q, k, v, out, lse *Tensor, options *AttentionBackwardOptions,
) (*AttentionGradients, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	f, d := &o.Forward, &o.Forward.Dropout
	if f.PageTable != nil || f.KScale != nil || f.VScale != nil {
		return nil, c.fail(failure(ErrUnsupported, "a paged or FP8 cache has no gradient"))
	}
	g := &AttentionGradients{
		Q: c.output(o.GradQ, q.DType(), q.Shape()...),
		K: c.output(o.GradK, k.DType(), k.Shape()...),
		V: c.output(o.GradV, v.DType(), v.Shape()...),
	}
	args := &native.AttentionBackwardArgs{
		GradOut: c.use(gradOut), Q: c.use(q), K: c.use(k), V: c.use(v), Out: c.use(out), Lse: c.use(lse),
		GradLse: c.use(o.GradLSE), GradQ: c.use(g.Q), GradK: c.use(g.K), GradV: c.use(g.V),
		QOffsets: c.use(f.QOffsets), KvOffsets: c.use(f.KVOffsets),
		QLengths: c.use(f.QLengths), KvLengths: c.use(f.KVLengths),
		Bias: c.use(f.Bias), BlockBias: c.use(f.BlockBias), RelativeBias: c.use(f.RelativeBias),
		AlibiSlopes: c.use(f.ALiBiSlopes), Sinks: c.use(f.Sinks),
		GradBias: c.use(o.GradBias), GradBlockBias: c.use(o.GradBlockBias),
		GradRelativeBias: c.use(o.GradRelativeBias), GradSinks: c.use(o.GradSinks), Status: c.use(o.Status),
		Scale: f.Scale, Softcap: f.Softcap, Causal: flag(f.Causal), Align: int32(f.Align),
		Deterministic: flag(o.Deterministic), AllowTf32: flag(f.AllowTF32),
		DropoutRate: d.Rate, DropoutSeed: d.Seed, DropoutOffset: d.Offset, DropoutState: c.use(d.State),
		DropoutMode: d.mode(), DropoutInference: flag(d.Inference),
	}
	if f.Window != nil {
		args.LeftSpan, args.RightSpan = c.span(f.Window.Left), c.span(f.Window.Right)
	}
	return result(g, run(c, native.AttentionBackwardWorkspaceSize, native.AttentionBackward, args))
}
