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
	var memory scratch
	defer memory.free()
	args := native.TokenizerEncodeArgs{MaxTokens: int64(o.MaxTokens)}
	args.Texts, args.TextOffsets = memory.pack(texts)
	if o.Pairs != nil {
		args.Pairs, args.PairOffsets = memory.pack(o.Pairs)
	}
	var made *native.Tokens
	if err := check(native.TokenizerEncode(t.context.device.handle, t.handle, &args, &made)); err != nil {
		return nil, err
	}
	defer native.TokensDestroy(made)
	return readTokens(made)
}

func readTokens(made *native.Tokens) (*Tokens, error) {
	var err error
	tokens := &Tokens{
		IDs:     readArray[int32](made, native.SERRATE_TOKENS_IDS, &err),
		TypeIDs: readArray[int32](made, native.SERRATE_TOKENS_TYPE_IDS, &err),
		Offsets: readArray[int64](made, native.SERRATE_TOKENS_OFFSETS, &err),
	}
	return result(tokens, err)
}

// readArray copies one of the tokens' arrays, unless there is an error already.
func readArray[T Element](made *native.Tokens, array int32, err *error) []T {
	var raw native.Tensor
	if *err == nil {
		*err = check(native.TokensDescribe(made, array, &raw))
	}
	if *err != nil {
		return nil
	}
	return append([]T{}, elementsOf[T](raw)...)
}
