package serrate

import (
	"context"
	"runtime"

	"serrate/internal/native"
)

// TextModel is a Hugging Face or sentence-transformers model, with its tokenizer and its pooling. Goroutines may share
// it, and their small calls are merged into batches, which may change the last bits of a result.
//
// A call fails with [ErrCancelled] once its context is done. The CPU stops at its next node, and a GPU before its next
// batch.
type TextModel struct {
	life   lifetime
	handle *native.TextModel
	info   TextModelInfo
}

// TextModelOptions are the options of [LoadTextModel].
type TextModelOptions struct {
	// The type to compute in; by default, Float32 on the CPU, and on a GPU the 16-bit type that suits the model.
	DType       DType
	MaxTokens   int  // In place of the folder's limit.
	BatchTokens int  // The most tokens of a batch. Fewer take less memory.
	Int8Linears bool // Quantise the products with weights, which costs accuracy.
	FP8Linears  bool // The same to FP8, which gains only on Hopper.
}

// TextModelInfo describes a [TextModel].
type TextModelInfo struct {
	Device          DeviceInfo
	DType           DType    // The type that it computes in.
	Dimensions      int      // The width of a text's vector; 0 if it gives none.
	TokenDimensions int      // The width of a token's vector; 0 if it gives none.
	MaxTokens       int      // The most tokens of a text or a pair, with its prompt and its special tokens.
	Labels          []string // The names of a text's scores; empty if it has no classification head.
}

// TextOptions are the options of a call of a [TextModel].
type TextOptions struct {
	Prompt          string // Text to put before each text. By default, the folder's default prompt if it has one.
	PromptName      string // In place of Prompt, the name of one of the folder's prompts.
	NoDefaultPrompt bool   // Leave out the folder's default prompt.
	// For Embed: keep only so many of each vector's first values, before the model normalises it.
	Dimensions      int
	RefuseLongTexts bool // A text of more than MaxTokens is an error. By default it loses its end.
}

// Embeddings are the result of [TextModel.Embed].
type Embeddings struct {
	Vectors     [][]float32 // One for each text. They share one array.
	TokenCounts []int       // How many tokens the model read of each text, with the prompt and the special tokens.
}

// Scores are the result of [TextModel.Score] and [TextModel.ScorePairs].
type Scores struct {
	Logits      [][]float32 // For each text or pair, one for each label. No sigmoid or softmax is applied.
	TokenCounts []int       // As in [Embeddings].
}

// TokenVectors are the result of [TextModel.EmbedTokens].
type TokenVectors struct {
	Tokens
	Vectors [][]float32 // One for each token. They share one array.
}

// A long list goes to the library in blocks, so that neither its texts nor its results are ever all held twice.
const blockTexts, blockBytes = 16384, 64 << 20

// LoadTextModel reads a model's folder onto a usable GPU, or else the CPU. The folder is not needed afterwards. nil
// selects every default.
func LoadTextModel(folder string, options *TextModelOptions) (*TextModel, error) {
	ctx, err := Open(nil)
	if err != nil {
		return nil, err
	}
	defer ctx.Close()
	return ctx.LoadTextModel(folder, options)
}

// LoadTextModel is the function [LoadTextModel] on the context's device and threads. The context may be closed
// afterwards.
func (ctx *Context) LoadTextModel(folder string, options *TextModelOptions) (*TextModel, error) {
	c := ctx.begin()
	defer c.end()
	c.fail(requireText("\x00", folder))
	o := orZero(options)
	var handle *native.TextModel
	var info native.TextModelInfo
	c.do(func(context *native.Context, _ uintptr) *native.Error {
		return native.TextModelLoad(context, folder, &native.TextModelOptions{
			Dtype:       int32(o.DType),
			Int8Linears: flag(o.Int8Linears),
			Fp8Linears:  flag(o.FP8Linears),
			MaxTokens:   int64(o.MaxTokens),
			BatchTokens: int64(o.BatchTokens),
		}, &handle)
	})
	if c.do(func(*native.Context, uintptr) *native.Error { return native.TextModelDescribe(handle, &info) }) != nil {
		native.TextModelDestroy(handle)
		return nil, c.err
	}
	m := &TextModel{handle: handle, info: TextModelInfo{
		Device: ctx.Device(), DType: DType(info.Dtype), Dimensions: int(info.Dimensions),
		TokenDimensions: int(info.TokenDimensions), MaxTokens: int(info.MaxTokens),
	}}
	for i := int64(0); i < info.Labels; i++ {
		m.info.Labels = append(m.info.Labels, native.TextModelLabel(handle, i))
	}
	runtime.SetFinalizer(m, (*TextModel).Close)
	return m, nil
}

// Close frees the model once its calls have finished. The error is always nil.
func (m *TextModel) Close() error {
	if m != nil && m.life.close() {
		native.TextModelDestroy(m.handle)
	}
	return nil
}

// Info describes the model.
func (m *TextModel) Info() TextModelInfo {
	info := m.info
	info.Labels = append([]string(nil), info.Labels...)
	return info
}

// Embed gives a vector for each text, in their order.
func (m *TextModel) Embed(until context.Context, texts []string, options *TextOptions) (*Embeddings, error) {
	if err := m.acquire(); err != nil {
		return nil, err
	}
	defer m.release()
	o, width := orZero(options), m.info.Dimensions
	if o.Dimensions > 0 && o.Dimensions < width {
		width = o.Dimensions
	}
	vectors, counts, err := m.rows(until, native.TextModelEmbed, texts, nil, o, width)
	return result(&Embeddings{vectors, counts}, err)
}

// Score gives a classifier's logits for each text.
func (m *TextModel) Score(until context.Context, texts []string, options *TextOptions) (*Scores, error) {
	return m.score(until, texts, nil, options)
}

// ScorePairs gives a reranker's logits for each pair of texts[i] and pairs[i], such as a query and a passage.
func (m *TextModel) ScorePairs(until context.Context, texts, pairs []string, options *TextOptions) (*Scores, error) {
	if len(texts) != len(pairs) {
		return nil, failure(ErrInvalidArgument, "there are %d texts and %d pairs; each text must have one", len(texts),
			len(pairs))
	}
	return m.score(until, texts, pairs, options)
}

// EmbedTokens gives the network's last state of each token, special ones and the prompt's included.
func (m *TextModel) EmbedTokens(until context.Context, texts []string, options *TextOptions) (*TokenVectors, error) {
	if err := m.acquire(); err != nil {
		return nil, err
	}
	defer m.release()
	cancel, stop := watch(until)
	defer stop()
	var memory scratch
	defer memory.free()
	args := orZero(options).arguments(&memory)
	args.Texts, args.TextOffsets = memory.pack(texts)
	var made *native.Tokens
	if err := check(native.TextModelEmbedTokens(m.handle, args, cancel, &made)); err != nil {
		return nil, err
	}
	defer native.TokensDestroy(made)
	tokens, err := readTokens(made)
	values := readArray[float32](made, native.SERRATE_TOKENS_VECTORS, &err)
	if err != nil {
		return nil, err
	}
	return &TokenVectors{*tokens, cutRows(values, m.info.TokenDimensions)}, nil
}

// Trim gives back the working memory that is kept between calls. Calls that are under way keep theirs.
func (m *TextModel) Trim() error {
	if err := m.acquire(); err != nil {
		return err
	}
	defer m.release()
	return check(native.TextModelTrim(m.handle))
}

func (m *TextModel) score(until context.Context, texts, pairs []string, options *TextOptions) (*Scores, error) {
	if err := m.acquire(); err != nil {
		return nil, err
	}
	defer m.release()
	logits, counts, err := m.rows(until, native.TextModelScore, texts, pairs, orZero(options), len(m.info.Labels))
	return result(&Scores{logits, counts}, err)
}

func (m *TextModel) rows(
	until context.Context,
	entry func(*native.TextModel, *native.TextModelArgs, *int32) *native.Error,
	texts, pairs []string, o *TextOptions, width int,
) ([][]float32, []int, error) {
	cancel, stop := watch(until)
	defer stop()
	values, counts := make([]float32, 0, len(texts)*width), make([]int, 0, len(texts))
	runBlock := func(first, end int) error {
		var memory scratch
		defer memory.free()
		args := o.arguments(&memory)
		args.FirstIndex = int64(first)
		args.Texts, args.TextOffsets = memory.pack(texts[first:end])
		if pairs != nil {
			args.Pairs, args.PairOffsets = memory.pack(pairs[first:end])
		}
		args.Out, _ = hostTensor[float32](&memory, end-first, width)
		args.TokenCounts, _ = hostTensor[int64](&memory, end-first)
		if err := check(entry(m.handle, args, cancel)); err != nil {
			return err
		}
		values = append(values, elementsOf[float32](args.Out)...)
		counts = append(counts, convert(elementsOf[int64](args.TokenCounts), toInt)...)
		return nil
	}
	// An empty list is one block too, so that its options are checked.
	for {
		if err := runBlock(len(counts), endOfBlock(texts, pairs, len(counts))); err != nil {
			return nil, nil, err
		}
		if len(counts) == len(texts) {
			return cutRows(values, width), counts, nil
		}
	}
}

func (o *TextOptions) arguments(memory *scratch) *native.TextModelArgs {
	args := &native.TextModelArgs{Dimensions: int64(o.Dimensions), RefuseLongTexts: flag(o.RefuseLongTexts)}
	if o.PromptName != "" {
		args.PromptName = memory.join(o.PromptName)
	}
	if o.Prompt != "" || (o.NoDefaultPrompt && o.PromptName == "") {
		args.Prompt = memory.join(o.Prompt)
	}
	return args
}

func (m *TextModel) acquire() error {
	if m == nil || m.handle == nil {
		return failure(ErrInvalidArgument, "the text model is nil or zero")
	}
	if !m.life.acquire() {
		return failure(ErrClosed, "the text model is closed")
	}
	return nil
}

func (m *TextModel) release() {
	if m.life.release() {
		native.TextModelDestroy(m.handle)
	}
}

func endOfBlock(texts, pairs []string, first int) int {
	end := first
	for bytes := 0; end < len(texts) && end-first < blockTexts && bytes < blockBytes; end++ {
		bytes += len(texts[end])
		if pairs != nil {
			bytes += len(pairs[end])
		}
	}
	return end
}

// cutRows leaves no row the room to grow into the next.
func cutRows(values []float32, width int) [][]float32 {
	rows := make([][]float32, len(values)/width)
	for i := range rows {
		rows[i] = values[i*width : (i+1)*width : (i+1)*width]
	}
	return rows
}
