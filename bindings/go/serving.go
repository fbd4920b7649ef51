package serrate

import "serrate/internal/native"

// Rotation holds the tables of rotary embedding. At position p, pair n of a head, (a, b), becomes
// (a Cos[p, n] - b Sin[p, n], a Sin[p, n] + b Cos[p, n]). Channels from 2 * pairs on are left as they are.
type Rotation struct {
	Cos, Sin    *Tensor // [positions, pairs]; float32 or the type of what is rotated.
	Interleaved bool    // Pair n is channels 2n and 2n + 1, and not n and n + pairs.
}

// KVCache is one layer's keys and values, in tensors that the caller owns.
type KVCache struct {
	// K and V are [batch, capacity, kv_heads, dim], or with a PageTable [pages, page_size, kv_heads, dim]. Their type is
	// that of the keys, or [Float8E4M3]. In a latent cache V is a view of K's first columns, and VScale is KScale.
	K, V *Tensor
	// Lengths is [batch], int32 or int64: the keys that each sequence has.
	Lengths *Tensor
	// PageTable is [batch, columns], int32 or int64: key j of sequence b is row j % page_size of page
	// PageTable[b, j / page_size].
	PageTable *Tensor
	// KScale and VScale are [1] or [kv_heads], float32. An FP8 cache holds k / KScale. By default they are 1.
	KScale, VScale *Tensor
}

// advanced is where an append writes its lengths.
func (cache KVCache) advanced(newLengths *Tensor) *Tensor {
	if newLengths != nil {
		return newLengths
	}
	return cache.Lengths
}

// RotaryOptions are the options of [Stream.Rotary]. The zero value of each field is its default.
type RotaryOptions struct {
	Offsets, Lengths *Tensor // QOffsets and QLengths of [AttentionOptions].
	StartPositions   *Tensor // [batch], int32 or int64: the position of each sequence's first token.
	Inverse          bool    // Rotates the other way, which is also the gradient.
	Out              *Tensor // Receives the result, in place of a new tensor. It may be x.
	Status           *Tensor // See [StatusSize].
}

// Rotary applies rotary embedding to x, which is packed or padded like q of [Stream.Attention]. A row of the result that
// belongs to no sequence is zero.
func (s *Stream) Rotary(x *Tensor, rotation Rotation, options *RotaryOptions) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	args := &native.RotaryArgs{
		X: c.use(x), Cos: c.use(rotation.Cos), Sin: c.use(rotation.Sin), Offsets: c.use(o.Offsets),
		Lengths: c.use(o.Lengths), StartPositions: c.use(o.StartPositions), Status: c.use(o.Status),
		Interleaved: flag(rotation.Interleaved), Inverse: flag(o.Inverse),
	}
	return prepare(c, native.RotaryOperation, args).result("out", &args.Out, o.Out)
}

// AppendOptions are the options of [Stream.AppendToCache]. The zero value of each field is its default.
type AppendOptions struct {
	Offsets, Lengths *Tensor  // Of the new tokens, as QOffsets and QLengths of [AttentionOptions].
	Rotation         Rotation // Rotates the keys on their way, each by its position in the cache.
	Q                *Tensor  // The new tokens' queries, which are rotated alike.
	QOut             *Tensor  // Receives them, in place of a new tensor. It may be Q.
	NewLengths       *Tensor  // Receives the advanced lengths, and the cache's stay as they are, for the next layer.
	Status           *Tensor  // See [StatusSize].
}

// AppendToCache writes each sequence's new keys and values after those that it has, and advances the cache's Lengths. k
// and v are packed or padded like q of [Stream.Attention]. An append past the capacity or the rotation's tables, or to a
// bad page, is an [ErrFault] and writes nothing. The result is the rotated queries, or nil if there are none. For a latent
// cache, v is nil or a view of k's first columns.
func (s *Stream) AppendToCache(k, v *Tensor, cache KVCache, options *AppendOptions) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	args := &native.AppendToCacheArgs{
		K: c.use(k), V: c.use(v), KCache: c.use(cache.K), VCache: c.use(cache.V), PageTable: c.use(cache.PageTable),
		CacheLengths: c.use(cache.Lengths), NewCacheLengths: c.use(cache.advanced(o.NewLengths)),
		KScale: c.use(cache.KScale), VScale: c.use(cache.VScale), Offsets: c.use(o.Offsets), Lengths: c.use(o.Lengths),
		Cos: c.use(o.Rotation.Cos), Sin: c.use(o.Rotation.Sin), Interleaved: flag(o.Rotation.Interleaved),
		Q: c.use(o.Q), Status: c.use(o.Status),
	}
	return prepare(c, native.AppendToCacheOperation, args).result("q_out", &args.QOut, o.QOut)
}

// AttentionResult is what [Stream.Attention] returns, with the log-sum-exp that it wrote.
type AttentionResult struct {
	Out, LSE *Tensor
}

// MergeAttention joins two results for the same queries over different keys. A row whose log-sum-exp is -Inf adds
// nothing. The tensors of into, which may be those of a, receive the result; where they are nil it makes new ones.
func (s *Stream) MergeAttention(a, b, into AttentionResult) (AttentionResult, error) {
	c := s.begin()
	defer c.end()
	args := &native.MergeAttentionArgs{OutA: c.use(a.Out), LseA: c.use(a.LSE), OutB: c.use(b.Out), LseB: c.use(b.LSE)}
	p := prepare(c, native.MergeAttentionOperation, args)
	out, lse := p.output("out", &args.Out, into.Out), p.output("lse", &args.Lse, into.LSE)
	return result(AttentionResult{out, lse}, p.run())
}
