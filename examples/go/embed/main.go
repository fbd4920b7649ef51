// Compares sentences with all-MiniLM-L6-v2, on a GPU if there is one.
//
//	go run ./embed FOLDER SENTENCE SENTENCE...
//
// FOLDER holds onnx/model.onnx and tokenizer.json of Xenova/all-MiniLM-L6-v2.
package main

import (
	"fmt"
	"log"
	"math"
	"os"
	"path/filepath"

	"serrate"
)

const maxTokens = 256 // The model's own limit.

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// embed returns the sum of each sentence's token states.
func embed(ctx *serrate.Context, model *serrate.Model, sentences [][]int32) [][]float64 {
	batch, length := len(sentences), 0
	for _, ids := range sentences {
		if len(ids) > length {
			length = len(ids)
		}
	}
	ids, mask := make([]int64, batch*length), make([]int64, batch*length)
	for row, sentence := range sentences {
		for position, id := range sentence {
			ids[row*length+position], mask[row*length+position] = int64(id), 1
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
	tokenizer := must(serrate.LoadTokenizer(filepath.Join(folder, "tokenizer.json"), nil))
	defer tokenizer.Close()
	packed := must(tokenizer.Encode(sentences, &serrate.EncodeOptions{MaxTokens: maxTokens}))
	var tokens [][]int32
	for i := range sentences {
		tokens = append(tokens, packed.IDs[packed.Offsets[i]:packed.Offsets[i+1]])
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
