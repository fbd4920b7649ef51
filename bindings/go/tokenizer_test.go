package serrate

import (
	"os"
	"path/filepath"
	"sync"
	"testing"
)

const smallTokenizer = `{"version":"1.0","normalizer":{"type":"Lowercase"},"pre_tokenizer":{"type":"BertPreTokenizer"},
"post_processor":{"type":"BertProcessing","cls":["<s>",1],"sep":["</s>",2]},
"model":{"type":"WordPiece","unk_token":"?","continuing_subword_prefix":"##","max_input_chars_per_word":100,
"vocab":{"?":0,"<s>":1,"</s>":2,"cat":3,"##s":4,"😀":5}}}`

func loadSmallTokenizer(t *testing.T) *Tokenizer {
	path := filepath.Join(t.TempDir(), "tokenizer.json")
	ok(os.WriteFile(path, []byte(smallTokenizer), 0o600))
	return must(LoadTokenizer(path, &TokenizerOptions{Threads: 2}))
}

func TestTokenizerGivesPackedIDs(t *testing.T) {
	tokenizer := loadSmallTokenizer(t)
	defer tokenizer.Close()
	results := make([]*Tokens, 8)
	var group sync.WaitGroup
	for i := range results {
		group.Add(1)
		go func(i int) {
			defer group.Done()
			results[i] = must(tokenizer.Encode([]string{"CATS 😀", "", "a\x00b"}, nil))
		}(i)
	}
	group.Wait()
	for _, tokens := range results {
		requireEqual(t, *tokens, Tokens{[]int32{1, 3, 4, 5, 2, 1, 2, 1, 0, 2}, make([]int32, 10), []int64{0, 5, 7, 10}})
	}
	pair := must(tokenizer.Encode([]string{"cats cats"}, &EncodeOptions{Pairs: []string{"😀"}, MaxTokens: 6}))
	requireEqual(t, *pair, Tokens{[]int32{1, 3, 4, 2, 5, 2}, []int32{0, 0, 0, 0, 1, 1}, []int64{0, 6}})
	requireEqual(t, must(tokenizer.Encode(nil, nil)).Offsets, []int64{0})
}

func TestTokenizerErrors(t *testing.T) {
	requireError(t, errorOf(LoadTokenizer(t.TempDir(), nil)), ErrFile, "is a folder")
	tokenizer := must(ParseTokenizer([]byte(smallTokenizer), nil))
	requireError(t, errorOf(tokenizer.Encode([]string{"cat", "ca\xfft"}, nil)), ErrInvalidArgument,
		"texts[1] cannot be tokenized: it is not UTF-8 from byte 2")
	requireError(t, errorOf(tokenizer.Encode([]string{"cat"}, &EncodeOptions{Pairs: []string{}})), ErrInvalidArgument,
		"1 texts and 0 pairs")
	requireError(t, errorOf(tokenizer.Encode([]string{"cat"}, &EncodeOptions{MaxTokens: -1})), ErrInvalidArgument,
		"max_tokens is -1")
	ok(tokenizer.Close())
	ok(tokenizer.Close())
	requireError(t, errorOf(tokenizer.Encode(nil, nil)), ErrClosed, "closed")
}
