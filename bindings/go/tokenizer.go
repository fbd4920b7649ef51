package serrate

import (
	"runtime"
	"sync"

	"serrate/internal/native"
)

// Tokenizer is a WordPiece, Unigram or BPE tokenizer, whose ids are those of Hugging Face's tokenizers. Goroutines may
// share it.
type Tokenizer struct {
	lock    sync.RWMutex
	handle  *native.Tokenizer
	context *Context
}

// TokenizerOptions are the options of [LoadTokenizer].
type TokenizerOptions struct {
	Threads int // CPU threads for each call; by default, as many as the process may use.
}

// EncodeOptions are the options of [Tokenizer.Encode].
type EncodeOptions struct {
	Pairs []string // A second text for each, as a reranker takes.
	// The most tokens of a text or a pair, with its special tokens. A text loses its end; of a pair, the longer text
	// does first.
	MaxTokens int
}

// Tokens are the tokens of a batch. Text i has those from Offsets[i] to Offsets[i+1].
type Tokens struct {
	IDs, TypeIDs []int32
	Offsets      []int64
}

// LoadTokenizer reads a tokenizer.json. The truncation and padding that it sets are ignored.
func LoadTokenizer(path string, options *TokenizerOptions) (*Tokenizer, error) {
	if err := requireText("\x00", path); err != nil {
		return nil, err
	}
	return makeTokenizer(options, func(made **native.Tokenizer) *native.Error { return native.TokenizerLoad(path, made) })
}

// ParseTokenizer reads the contents of a tokenizer.json, such as an embedded one.
func ParseTokenizer(contents []byte, options *TokenizerOptions) (*Tokenizer, error) {
	return makeTokenizer(options, func(made **native.Tokenizer) *native.Error {
		return native.TokenizerParse(startOf(contents), int64(len(contents)), made)
	})
}

func makeTokenizer(options *TokenizerOptions, entry func(**native.Tokenizer) *native.Error) (*Tokenizer, error) {
	context, err := Open(&Options{Device: CPU, Threads: orZero(options).Threads, Allocator: DriverAllocator})
	if err != nil {
		return nil, err
	}
	var handle *native.Tokenizer
	if err := check(entry(&handle)); err != nil {
		context.Close()
		return nil, err
	}
	t := &Tokenizer{handle: handle, context: context}
	runtime.SetFinalizer(t, (*Tokenizer).Close)
	return t, nil
}

// Close frees the tokenizer, once the calls that are under way have ended.
func (t *Tokenizer) Close() error {
	if t == nil {
		return nil
	}
	t.lock.Lock()
	defer t.lock.Unlock()
	native.TokenizerDestroy(t.handle)
	t.handle = nil
	return t.context.Close()
}

// Encode tokenizes each text, of at most 16 MiB of UTF-8, and adds its special tokens.
func (t *Tokenizer) Encode(texts []string, options *EncodeOptions) (*Tokens, error) {
	if t == nil {
		return nil, failure(ErrInvalidArgument, "the tokenizer is nil")
	}
	t.lock.RLock()
	defer t.lock.RUnlock()
	if t.handle == nil {
		return nil, failure(ErrClosed, "the tokenizer is closed")
	}
	o := orZero(options)
	c := t.context.begin()
	defer c.end()
	args := native.TokenizerEncodeArgs{MaxTokens: int64(o.MaxTokens)}
	args.Texts, args.TextOffsets = c.packTexts(texts)
	if o.Pairs != nil {
		args.Pairs, args.PairOffsets = c.packTexts(o.Pairs)
	}
	var made *native.Tokens
	if err := c.do(func(context *native.Context, _ uintptr) *native.Error {
		return native.TokenizerEncode(context, t.handle, &args, &made)
	}); err != nil {
		return nil, err
	}
	defer native.TokensDestroy(made)
	tokens := &Tokens{
		IDs:     readTokens[int32](c, made, native.SERRATE_TOKENS_IDS),
		TypeIDs: readTokens[int32](c, made, native.SERRATE_TOKENS_TYPE_IDS),
		Offsets: readTokens[int64](c, made, native.SERRATE_TOKENS_OFFSETS),
	}
	return result(tokens, c.err)
}

// packTexts lays the texts end to end, in memory that lasts as long as the call.
func (c *call) packTexts(texts []string) (bytes, offsets native.Tensor) {
	var joined []byte
	ends := make([]int64, 1, len(texts)+1)
	for _, text := range texts {
		joined = append(joined, text...)
		ends = append(ends, int64(len(joined)))
	}
	return copyForCall(c, joined), copyForCall(c, ends)
}

func copyForCall[T Element](c *call, values []T) native.Tensor {
	tensor, err := FromSlice(c.stream, values)
	if c.fail(err) != nil {
		return native.Tensor{}
	}
	defer tensor.Close()
	return c.use(tensor)
}

func readTokens[T Element](c *call, tokens *native.Tokens, array int32) []T {
	var raw native.Tensor
	if c.fail(check(native.TokensDescribe(tokens, array, &raw))) != nil {
		return nil
	}
	view, err := c.stream.WrapMemory(uintptr(raw.Address), dtypeOf[T](), int(raw.Shape[0]))
	if c.fail(err) != nil {
		return nil
	}
	defer view.Close()
	values, err := ToSlice[T](view)
	c.fail(err)
	return values
}
