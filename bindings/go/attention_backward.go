package serrate

import "serrate/internal/native"

// AttentionBackwardOptions are the options of [Stream.AttentionBackward]. The zero value of each field is its default.
type AttentionBackwardOptions struct {
	Forward       AttentionOptions // As the forward call had them. Its outputs, DType and BatchInvariant are not used.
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

var backwardArgs = converter[native.AttentionBackwardArgs, native.AttentionArgs]()

// AttentionBackward returns the gradients of [Stream.Attention], given its result out and its LSE. It computes the
// weights and the dropout mask again. Rows that belong to no sequence get zeros.
func (s *Stream) AttentionBackward(
	gradOut, q, k, v, out, lse *Tensor, options *AttentionBackwardOptions,
) (*AttentionGradients, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	f := o.Forward
	if f.PageTable != nil || f.QScale != nil || f.KScale != nil || f.VScale != nil {
		return nil, c.fail(failure(ErrUnsupported, "a paged or FP8 cache has no gradient"))
	}
	f.LSE, f.Status = lse, o.Status
	args := backwardArgs(c.attentionArgs(q, k, v, &f))
	args.Out, args.GradOut, args.GradLse = c.use(out), c.use(gradOut), c.use(o.GradLSE)
	args.GradBias, args.GradBlockBias = c.use(o.GradBias), c.use(o.GradBlockBias)
	args.GradRelativeBias, args.GradSinks = c.use(o.GradRelativeBias), c.use(o.GradSinks)
	args.Deterministic = flag(o.Deterministic)
	p := prepare(c, native.AttentionBackwardOperation, args)
	g := &AttentionGradients{
		Q: p.output("grad_q", &args.GradQ, o.GradQ),
		K: p.output("grad_k", &args.GradK, o.GradK),
		V: p.output("grad_v", &args.GradV, o.GradV),
	}
	return result(g, p.run())
}
