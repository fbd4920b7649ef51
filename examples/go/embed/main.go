// Compares sentences with all-MiniLM-L6-v2, on a GPU if there is one.
//
//	go run ./embed FOLDER SENTENCE SENTENCE...
//
// FOLDER holds onnx/model.onnx and vocab.txt of Xenova/all-MiniLM-L6-v2.
package main

import (
	"bufio"
	"bytes"
	"fmt"
	"log"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"serrate"
)

const maxTokens = 256 // The model's own limit.

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// tokenize is BERT's WordPiece for English. It does not strip accents; a real program would use a tokenizer library.
func tokenize(vocabulary map[string]int64, sentence string) []int64 {
	ids := []int64{vocabulary["[CLS]"]}
	for _, word := range regexp.MustCompile(`[\pL\pN]+|\S`).FindAllString(strings.ToLower(sentence), -1) {
		wordStart, prefix := len(ids), ""
		for end := len(word); word != ""; end-- {
			if id, isKnown := vocabulary[prefix+word[:end]]; isKnown && end > 0 {
				ids, word, prefix = append(ids, id), word[end:], "##"
				end = len(word) + 1
			} else if end == 0 {
				ids, word = append(ids[:wordStart], vocabulary["[UNK]"]), ""
			}
		}
	}
	if len(ids) >= maxTokens {
		ids = ids[:maxTokens-1]
	}
	return append(ids, vocabulary["[SEP]"])
}

// embed returns the sum of each sentence's token states.
func embed(ctx *serrate.Context, model *serrate.Model, sentences [][]int64) [][]float64 {
	batch, length := len(sentences), 0
	for _, ids := range sentences {
		if len(ids) > length {
			length = len(ids)
		}
	}
	ids, mask := make([]int64, batch*length), make([]int64, batch*length)
	for row, sentence := range sentences {
		for position, id := range sentence {
			ids[row*length+position], mask[row*length+position] = id, 1
		}
	}
	inputs := map[string]*serrate.Tensor{
		"input_ids":      must(serrate.FromSlice(ctx.Stream, ids, batch, length)),
		"attention_mask": must(serrate.FromSlice(ctx.Stream, mask, batch, length)),
		"token_type_ids": must(ctx.Zeros(serrate.Int64, batch, length)),
	}
	for _, input := range inputs {
		defer input.Close()
	}
	output := must(model.Run(ctx.Stream, inputs))["last_hidden_state"]
	defer output.Close()

	states, width := must(serrate.ToSlice[float32](output)), output.Size(-1)
	sums := make([][]float64, batch)
	for row, sentence := range sentences {
		sums[row] = make([]float64, width)
		for i, value := range states[row*length*width:][:len(sentence)*width] {
			sums[row][i%width] += float64(value)
		}
	}
	return sums
}

func dot(a, b []float64) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

func main() {
	log.SetFlags(0)
	if len(os.Args) < 4 {
		log.Fatal("usage: embed FOLDER SENTENCE SENTENCE...")
	}
	folder, sentences := os.Args[1], os.Args[2:]
	vocabulary := map[string]int64{}
	pieces := bufio.NewScanner(bytes.NewReader(must(os.ReadFile(filepath.Join(folder, "vocab.txt")))))
	for id := int64(0); pieces.Scan(); id++ {
		vocabulary[pieces.Text()] = id
	}
	var tokens [][]int64
	for _, sentence := range sentences {
		tokens = append(tokens, tokenize(vocabulary, sentence))
	}

	ctx := must(serrate.Open(nil))
	defer ctx.Close()
	model := must(ctx.LoadModel(filepath.Join(folder, "onnx", "model.onnx"), &serrate.ModelOptions{ZeroPadding: true}))
	defer model.Close()
	fmt.Printf("device: %v; fused attentions: %d\n", ctx.Device(), model.OperatorCounts()["attention"])

	vectors := embed(ctx, model, tokens)
	for i, a := range vectors {
		for j, b := range vectors[:i] {
			fmt.Printf("%.4f  %s | %s\n", dot(a, b)/math.Sqrt(dot(a, a)*dot(b, b)), sentences[j], sentences[i])
		}
	}
}
