// Causal attention over three packed sequences, of 3, 0 and 5 tokens, on a GPU if there is one.
package main

import (
	"fmt"
	"log"
	"math"

	"serrate"
)

const tokens, heads, dim = 8, 2, 4

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func input(ctx *serrate.Context, valueAt func(i float64) float64) *serrate.Tensor {
	data := make([]float32, tokens*heads*dim)
	for i := range data {
		data[i] = float32(valueAt(float64(i)))
	}
	return must(serrate.FromSlice(ctx.Stream, data, tokens, heads, dim))
}

func main() {
	ctx := must(serrate.Open(nil))
	defer ctx.Close()
	fmt.Println("device:", ctx.Device())

	q := input(ctx, math.Sin)
	defer q.Close()
	k := input(ctx, func(i float64) float64 { return math.Cos(2 * i) })
	defer k.Close()
	v := input(ctx, func(i float64) float64 { return math.Sin(3*i + 1) })
	defer v.Close()
	offsets := must(serrate.FromSlice(ctx.Stream, []int32{0, 3, 3, 8}))
	defer offsets.Close()

	out := must(ctx.Attention(q, k, v, &serrate.AttentionOptions{QOffsets: offsets, Causal: true}))
	defer out.Close()
	values := must(serrate.ToSlice[float32](out))
	for token := 0; token < tokens; token++ {
		fmt.Printf("token %d:", token)
		for _, value := range values[token*heads*dim:][:heads*dim] {
			fmt.Printf(" %.5f", value)
		}
		fmt.Println()
	}
}
