package serrate

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

const tinyWidth = 32

var background = context.Background()

// tinyBERT writes a classifier with random weights. A pair is read just as the text "first sep second" is.
func tinyBERT(t *testing.T) string {
	const w, layer = tinyWidth, "bert.encoder.layer.0."
	header, data, random := map[string]any{}, []byte{}, rand.New(rand.NewSource(1))
	add := func(name string, rows, columns int) {
		first, shape := len(data), []int{rows, columns}
		for i := 0; i < rows*columns; i++ {
			data = binary.LittleEndian.AppendUint32(data, math.Float32bits(random.Float32()-0.5))
		}
		if columns == 1 {
			shape = shape[:1]
		}
		header[name] = map[string]any{"dtype": "F32", "shape": shape, "data_offsets": []int{first, len(data)}}
	}
	module := func(name string, rows, columns int) { add(name+".weight", rows, columns); add(name+".bias", rows, 1) }
	for _, name := range []string{"word", "position", "token_type"} {
		add("bert.embeddings."+name+"_embeddings.weight", 8, w)
	}
	for _, name := range strings.Fields("attention.self.query attention.self.key attention.self.value " +
		"attention.output.dense intermediate.dense output.dense") {
		module(layer+name, w, w)
	}
	for _, name := range []string{"bert.embeddings.", layer + "attention.output.", layer + "output."} {
		module(name+"LayerNorm", w, 1)
	}
	module("bert.pooler.dense", w, w)
	module("classifier", 2, w)
	index, folder := must(json.Marshal(header)), t.TempDir()
	for name, text := range map[string]string{
		"model.safetensors": string(binary.LittleEndian.AppendUint64(nil, uint64(len(index)))) + string(index) + string(data),
		"config.json": `{"model_type":"bert","architectures":["BertForSequenceClassification"],"id2label":{"0":"no","1":"👍"},
"vocab_size":8,"max_position_embeddings":8,"type_vocab_size":8,"hidden_size":32,"intermediate_size":32,
"num_hidden_layers":1,"num_attention_heads":1}`,
		"tokenizer.json":                    strings.ReplaceAll(smallTokenizer, "</s>", "sep"),
		"tokenizer_config.json":             `{"model_input_names":["input_ids"]}`,
		"config_sentence_transformers.json": `{"prompts":{"query":"😀 "}}`,
	} {
		ok(os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600))
	}
	return folder
}

func withTinyBERT(t *testing.T, test func(t *testing.T, model *TextModel)) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		model := must(ctx.LoadTextModel(tinyBERT(t), &TextModelOptions{DType: Float32}))
		defer model.Close()
		test(t, model)
	})
}

func flat(rows ...[]float32) (values []float64) {
	for _, row := range rows {
		values = append(values, convert(row, func(value float32) float64 { return float64(value) })...)
	}
	return values
}

func requireSameRows(t *testing.T, got, want [][]float32) {
	t.Helper()
	requireEqual(t, len(got), len(want))
	if problem := mismatch(flat(got...), flat(want...), tolerances[Float32]); problem != nil {
		t.Fatal(problem)
	}
}

func TestTextModelGivesTheMeanOfItsTokens(t *testing.T) {
	withTinyBERT(t, func(t *testing.T, model *TextModel) {
		texts := []string{"CATS 😀", "", "a\x00b", strings.Repeat("cat ", 20)}
		tokens, embedded := must(model.EmbedTokens(background, texts, nil)), must(model.Embed(background, texts, nil))
		requireEqual(t, tokens.IDs, []int32{1, 3, 4, 5, 2, 1, 2, 1, 0, 2, 1, 3, 3, 3, 3, 3, 3, 2})
		requireEqual(t, embedded.TokenCounts, []int{5, 2, 3, 8})
		means := cutRows(make([]float32, len(texts)*tinyWidth), tinyWidth)
		for i, mean := range means {
			for _, vector := range tokens.Vectors[tokens.Offsets[i]:tokens.Offsets[i+1]] {
				for j, value := range vector {
					mean[j] += value / float32(embedded.TokenCounts[i])
				}
			}
		}
		requireSameRows(t, embedded.Vectors, means)
		requireEqual(t, mismatch(flat(means[0]), flat(means[1]), 0.01) != nil, true)
		ok(model.Trim())
		requireSameRows(t, must(model.Embed(background, texts[:2], &TextOptions{Dimensions: 3})).Vectors,
			[][]float32{means[0][:3], means[1][:3]})
		requireEqual(t, *must(model.Embed(background, nil, nil)), Embeddings{[][]float32{}, []int{}})
		requireEqual(t, must(model.EmbedTokens(background, nil, nil)).Offsets, []int64{0})
	})
}

func TestTextModelScoresTextsAndPairs(t *testing.T) {
	withTinyBERT(t, func(t *testing.T, model *TextModel) {
		pairs := must(model.ScorePairs(background, []string{"cat", "😀"}, []string{"😀 cats", ""}, nil))
		requireEqual(t, pairs.TokenCounts, []int{7, 4})
		requireSameRows(t, pairs.Logits, must(model.Score(background, []string{"cat sep 😀 cats", "😀 sep"}, nil)).Logits)
		requireEqual(t, len(pairs.Logits[0]) == 2 && mismatch(flat(pairs.Logits[0]), flat(pairs.Logits[1]), 0.001) != nil, true)
	})
}

func TestTextModelPromptsAndDefaults(t *testing.T) {
	folder := tinyBERT(t)
	prompts := `{"prompts":{"query":"😀 ","passage":"cats "},"default_prompt_name":"passage"}`
	ok(os.WriteFile(filepath.Join(folder, "config_sentence_transformers.json"), []byte(prompts), 0o600))
	model, ctx := must(LoadTextModel(folder, &TextModelOptions{MaxTokens: 6})), must(Open(nil))
	defer model.Close()
	defer ctx.Close()
	dtype := map[DeviceType]DType{CPU: Float32, CUDA: Float16}[ctx.Device().Type]
	requireEqual(t, model.Info(), TextModelInfo{ctx.Device(), dtype, tinyWidth, tinyWidth, 6, []string{"no", "👍"}})
	for options, ids := range map[TextOptions][]int32{
		{}: {1, 3, 4, 3, 2}, {NoDefaultPrompt: true}: {1, 3, 2}, {Prompt: "x "}: {1, 0, 3, 2},
		{PromptName: "query", NoDefaultPrompt: true}: {1, 5, 3, 2},
	} {
		requireEqual(t, must(model.EmbedTokens(background, []string{"cat"}, &options)).IDs, ids)
		requireEqual(t, must(model.Embed(background, []string{"cat"}, &options)).TokenCounts, []int{len(ids)})
	}
}

func TestTextModelKeepsOrderAcrossBlocks(t *testing.T) {
	withTinyBERT(t, func(t *testing.T, model *TextModel) {
		texts, pairs := make([]string, blockTexts+2), make([]string, blockTexts+2)
		texts[blockTexts], pairs[blockTexts+1] = "cats", "😀"
		tail := blockTexts - 1
		whole := must(model.ScorePairs(background, texts, pairs, nil))
		requireSameRows(t, whole.Logits[tail:], must(model.ScorePairs(background, texts[tail:], pairs[tail:], nil)).Logits)
		requireEqual(t, whole.TokenCounts[tail:], []int{3, 5, 4})
		texts[blockTexts+1] = "\xff"
		requireError(t, errorOf(model.Embed(background, texts, nil)), ErrInvalidArgument, fmt.Sprintf("texts[%d]", blockTexts+1))
	})
}

func TestTextModelServesManyCallersUntilItIsClosed(t *testing.T) {
	withTinyBERT(t, func(t *testing.T, model *TextModel) {
		texts := []string{"cat", "😀 cats", "", "cat cat cat", "\xff"}
		wanted, problems := must(model.Embed(background, texts[:4], nil)).Vectors, make([]error, 20)
		var started, ended sync.WaitGroup
		started.Add(len(problems))
		ended.Add(len(problems))
		for caller := range problems {
			go func(own int, problem *error) {
				defer ended.Done()
				for calls := 0; ; calls++ {
					if calls == 20 {
						started.Done()
					}
					got, err := model.Embed(background, texts[own:own+1], nil)
					switch {
					case errors.Is(err, ErrClosed):
						return
					case *problem != nil:
					case err == nil && own < len(wanted):
						*problem = mismatch(flat(got.Vectors...), flat(wanted[own]), tolerances[Float32])
					case own < len(wanted) || !errors.Is(err, ErrInvalidArgument):
						*problem = fmt.Errorf("%q gave the error %v", texts[own], err)
					}
				}
			}(caller%len(texts), &problems[caller])
		}
		started.Wait()
		model.Close()
		ended.Wait()
		requireEqual(t, problems, make([]error, len(problems)))
		requireError(t, model.Trim(), ErrClosed, "the text model is closed")
	})
}

func TestTextModelErrors(t *testing.T) {
	withTinyBERT(t, func(t *testing.T, model *TextModel) {
		texts := []string{"cat", strings.Repeat("cat ", 7)}
		for words, options := range map[string]TextOptions{
			"texts[1] has more than the model's 8 tokens": {RefuseLongTexts: true},
			"dimensions is 33":                            {Dimensions: 33},
			"dimensions is -1":                            {Dimensions: -1},
			"the folder has 'query'":                      {PromptName: "other"},
			"both given":                                  {Prompt: "cat", PromptName: "query"},
		} {
			requireError(t, errorOf(model.Embed(background, texts, &options)), ErrInvalidArgument, words)
		}
		requireError(t, errorOf(model.Score(background, nil, &TextOptions{Dimensions: 1})), ErrInvalidArgument, "only embed")
		requireError(t, errorOf(model.ScorePairs(background, texts, nil, nil)), ErrInvalidArgument, "2 texts and 0 pairs")
		until, cancel := context.WithCancel(background)
		must(model.Embed(until, texts, nil))
		cancel()
		requireError(t, errorOf(model.Embed(until, texts, nil)), ErrCancelled, "cancelled")
		requireError(t, errorOf(model.EmbedTokens(until, texts, nil)), ErrCancelled, "cancelled")
	})
	requireError(t, errorOf(LoadTextModel(t.TempDir(), nil)), ErrFile, "config.json")
	requireError(t, errorOf(LoadTextModel(tinyBERT(t), &TextModelOptions{BatchTokens: -1})), ErrInvalidArgument, "batch_tokens")
	requireError(t, errorOf((*TextModel)(nil).Embed(background, nil, nil)), ErrInvalidArgument, "nil")
}

func TestModelRunsPackedTokens(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		folder := tinyBERT(t)
		model, text := must(ctx.LoadModel(folder, nil)), must(ctx.LoadTextModel(folder, &TextModelOptions{DType: Float32}))
		defer model.Close()
		defer text.Close()
		wanted := flat(must(text.Score(background, []string{"cats", "😀"}, nil)).Logits...)
		offsets := int32s(ctx.Stream, 0, 4, 7)
		inputs := map[string]*Tensor{
			"input_ids": int32s(ctx.Stream, 1, 3, 4, 2, 1, 5, 2), "token_type_ids": must(ctx.Zeros(Int64, 7)),
		}
		requireClose(t, must(model.RunPacked(ctx.Stream, inputs, offsets))["logits"], wanted)
		until, cancel := context.WithCancel(background)
		out := map[string]*Tensor{"logits": must(ctx.Zeros(Float32, 2, 2))}
		must(model.RunPackedContext(until, ctx.Stream, inputs, offsets, out))
		requireClose(t, out["logits"], wanted)
		cancel()
		requireError(t, errorOf(model.RunPackedContext(until, ctx.Stream, inputs, offsets, nil)), ErrCancelled, "cancelled")
		requireError(t, errorOf(model.RunPacked(ctx.Stream, inputs, nil)), ErrInvalidArgument, "offsets is nil")
	})
}
