package main

import (
	"context"
	"encoding/binary"
	"math"

	"serrate"
)

type embedder struct {
	*serrate.TextModel
	name string
}

type embeddingsRequest struct {
	Input          any    `json:"input"`
	Model          string `json:"model"` // There is one, which the reply names.
	Dimensions     *int   `json:"dimensions"`
	EncodingFormat string `json:"encoding_format"`
	User           string `json:"user"`
}

type object = map[string]any

func (m embedder) answer(until context.Context, request *embeddingsRequest) (any, error) {
	texts, err := textsOf(request.Input)
	if err != nil {
		return nil, err
	}
	format, width := request.EncodingFormat, m.Info().Dimensions
	if format != "" && format != "float" && format != "base64" {
		return nil, invalid("encoding_format", "encoding_format must be float or base64")
	}
	var options serrate.TextOptions
	if request.Dimensions != nil {
		if options.Dimensions = *request.Dimensions; options.Dimensions < 1 || options.Dimensions > width {
			return nil, invalid("dimensions", "dimensions is %d; it must be from 1 to %d", options.Dimensions, width)
		}
	}
	embedded, err := m.Embed(until, texts, &options)
	if err != nil {
		return nil, err
	}
	data, tokens := make([]object, len(texts)), 0
	for i, vector := range embedded.Vectors {
		normalize(vector) // Not every model does, and OpenAI's clients count on it.
		data[i] = object{"object": "embedding", "index": i, "embedding": vector}
		if format == "base64" {
			data[i]["embedding"] = littleEndian(vector) // encoding/json writes bytes in base64.
		}
		tokens += embedded.TokenCounts[i]
	}
	usage := object{"prompt_tokens": tokens, "total_tokens": tokens}
	return object{"object": "list", "model": m.name, "data": data, "usage": usage}, nil
}

func textsOf(input any) (texts []string, err error) {
	items, isList := input.([]any)
	if !isList {
		items = []any{input}
	}
	for i, item := range items {
		switch item.(type) {
		case float64, []any:
			return nil, invalid("input", "input must be text: token ids would be another tokenizer's, not this model's")
		}
		text, _ := item.(string)
		if text == "" {
			return nil, invalid("input", "input[%d] must be a string that is not empty", i)
		}
		texts = append(texts, text)
	}
	if len(texts) == 0 || len(texts) > maxInputs {
		return nil, invalid("input", "input has %d texts; it must have from 1 to %d", len(texts), maxInputs)
	}
	return texts, nil
}

func normalize(vector []float32) {
	squares := 0.0
	for _, value := range vector {
		squares += float64(value) * float64(value)
	}
	length := float32(math.Max(math.Sqrt(squares), 1e-12))
	for i := range vector {
		vector[i] /= length
	}
}

func littleEndian(vector []float32) []byte {
	data := make([]byte, 0, 4*len(vector))
	for _, value := range vector {
		data = binary.LittleEndian.AppendUint32(data, math.Float32bits(value))
	}
	return data
}

func openAIError(r *refusal) any {
	body := object{"message": r.message, "type": "invalid_request_error", "param": nil, "code": nil}
	if r.param != "" {
		body["param"] = r.param
	}
	if r.status >= 500 || r.status == 429 {
		body["type"] = "server_error"
	}
	return object{"error": body}
}
