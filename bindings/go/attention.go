package serrate

import (
	"math"

	"serrate/internal/native"
)

// Align says where query i of a sequence with Lq queries and Lk keys stands among the keys: its position p.
type Align int32

// The alignments.
const (
	BottomRight Align = native.SERRATE_ALIGN_BOTTOM_RIGHT // p = i + Lk - Lq: the last query stands at the last key.
	TopLeft     Align = native.SERRATE_ALIGN_TOP_LEFT     // p = i.
)

// Unbounded is a side of a [Window] that has no limit.
const Unbounded = -1

// Window keeps the keys j with p - Left <= j <= p + Right.
type Window struct {
	Left, Right int
}

// AttentionOptions are the options of [Stream.Attention]. The zero value of each field is its default.
type AttentionOptions struct {
	// QOffsets is [batch + 1], int32 or int64: packed sequence b has the rows from QOffsets[b] up to QOffsets[b+1].
	// Without it a packed tensor is one sequence. KVOffsets is the same for k and v, and defaults to QOffsets.
	QOffsets, KVOffsets *Tensor
	// QLengths is [batch], int32 or int64: the rows in use of each sequence. KVLengths is the same for k and v. It
	// defaults to QLengths when KVOffsets is nil and q and k are stored alike.
	QLengths, KVLengths *Tensor

	Scale   float64 // By default 1 / sqrt(dim). Pass math.SmallestNonzeroFloat64 for a scale of zero.
	Softcap float64 // c > 0 turns each scaled product s into c * tanh(s / c).
	Causal  bool    // Keeps the keys j <= p.
	Align   Align
	Window  *Window

	// Bias broadcasts to [batch, heads, queries, keys]. Of q's type or float32 it is added to the scores; as bool,
	// false hides the key.
	Bias *Tensor
	// BlockBias is [elements] or [heads, elements], typed like Bias: an Lq x Lk block for each sequence, end to end.
	BlockBias *Tensor
	// RelativeBias is [2R + 1] or [heads, 2R + 1]. Entry R + d is added where j - p = d; greater distances take the
	// nearer end.
	RelativeBias *Tensor
	// ALiBiSlopes is [heads] or [batch, heads], float32. Slope * |j - p| is subtracted from each score.
	ALiBiSlopes *Tensor
	// Sinks is [heads]: a score that joins the softmax's denominator only.
	Sinks *Tensor

	// PageTable makes k and v a paged cache, whose key counts are KVLengths. KScale and VScale are for FP8. See [KVCache].
	PageTable, KScale, VScale *Tensor
	// QScale is [1] or [heads], float32: an FP8 q stands for q * QScale. By default it is 1. k and v are then FP8 too.
	QScale *Tensor
	// DType is the type of a new result for an FP8 q: Float32, Float16 or BFloat16. By default it is the last,
	// unless a bias or the sinks are Float16. "q's type" then means it.
	DType DType

	Dropout        Dropout // Applied to the weights. The log-sum-exp does not change.
	BatchInvariant bool    // A sequence's result has the same bits whatever else is in the batch.
	AllowTF32      bool    // A GPU may round float32 operands to TF32, which is faster.

	Out *Tensor // Receives the result, in place of a new tensor.
	// LSE receives the log-sum-exp of each row. It is float32: [heads, tokens], or [batch, heads, tokens] if q is padded.
	LSE    *Tensor
	Status *Tensor // See [StatusSize].
}

// Attention computes softmax(scale * q * k) * v for each sequence and head. Each tensor is packed, as [tokens, heads,
// dim] with offsets, or padded, as [batch, tokens, heads, dim] with lengths. k and v may have fewer heads than q. The
// result has q's type and shape, with v's last size. A row that sees no key, or belongs to no sequence, is zero.
// v may be a view of k's first columns, as in latent attention.
func (s *Stream) Attention(q, k, v *Tensor, options *AttentionOptions) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	args := c.attentionArgs(q, k, v, o)
	return prepare(c, native.AttentionOperation, args).typed(o.DType).result("out", &args.Out, o.Out)
}

func (c *call) attentionArgs(q, k, v *Tensor, o *AttentionOptions) *native.AttentionArgs {
	d := &o.Dropout
	args := &native.AttentionArgs{
		Q: c.use(q), K: c.use(k), V: c.use(v), Lse: c.use(o.LSE), Status: c.use(o.Status),
		QOffsets: c.use(o.QOffsets), KvOffsets: c.use(o.KVOffsets),
		QLengths: c.use(o.QLengths), KvLengths: c.use(o.KVLengths),
		Bias: c.use(o.Bias), BlockBias: c.use(o.BlockBias), RelativeBias: c.use(o.RelativeBias),
		AlibiSlopes: c.use(o.ALiBiSlopes), Sinks: c.use(o.Sinks),
		PageTable: c.use(o.PageTable), QScale: c.use(o.QScale), KScale: c.use(o.KScale), VScale: c.use(o.VScale),
		Scale: o.Scale, Softcap: o.Softcap, Causal: flag(o.Causal), Align: int32(o.Align),
		BatchInvariant: flag(o.BatchInvariant), AllowTf32: flag(o.AllowTF32),
		DropoutRate: d.Rate, DropoutSeed: d.Seed, DropoutOffset: d.Offset, DropoutState: c.use(d.State),
		DropoutMode: d.mode(), DropoutInference: flag(d.Inference),
	}
	if o.Window != nil {
		args.LeftSpan, args.RightSpan = c.span(o.Window.Left), c.span(o.Window.Right)
	}
	return args
}

// span counts the key at p too, so that 0 can mean no limit.
func (c *call) span(keys int) int64 {
	if keys < Unbounded {
		c.fail(failure(ErrInvalidArgument, "a side of Window is %d; it must be Unbounded or at least 0", keys))
	}
	if keys == math.MaxInt {
		return 0
	}
	return int64(keys) + 1
}

// PaddedAttentionOptions are the options of [Stream.PaddedAttention]. The zero value of each field is its default.
type PaddedAttentionOptions struct {
	Mask           *Tensor // Like Bias of [AttentionOptions].
	Scale          float64 // As in [AttentionOptions].
	Causal         bool    // Keeps the keys j <= i. Neither the lengths nor the pre-cache move the diagonal.
	PreCacheLength int     // Added to the key count of each sequence that has a query. k and v hold those rows.
	AllowTF32      bool    // As in [AttentionOptions].
	Out            *Tensor // Receives the result, in place of a new tensor.
	Status         *Tensor // See [StatusSize].
}

// PaddedAttention has the meaning of Paddle's variable_length_memory_efficient_attention. q, k, v and the result are
// [batch, heads, tokens, dim], and the lengths are [batch] or [batch, 1]. Padding rows of the result are zero.
func (s *Stream) PaddedAttention(
	q, k, v, qLengths, kvLengths *Tensor, options *PaddedAttentionOptions,
) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	args := &native.PaddedAttentionArgs{
		Q: c.use(q), K: c.use(k), V: c.use(v), QLengths: c.use(qLengths), KvLengths: c.use(kvLengths),
		Mask: c.use(o.Mask), Status: c.use(o.Status), Scale: o.Scale, PreCacheLength: int64(o.PreCacheLength),
		Causal: flag(o.Causal), AllowTf32: flag(o.AllowTF32),
	}
	return prepare(c, native.PaddedAttentionOperation, args).result("out", &args.Out, o.Out)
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
	args := c.attentionBlock(x, qkv, output, heads, o)
	args.Lse = c.use(o.LSE)
	return prepare(c, native.FusedAttentionOperation, args).result("out", &args.Out, o.Out)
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
