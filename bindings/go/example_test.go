package serrate_test

import (
	"errors"
	"fmt"
	"log"

	"serrate"
)

// Two sequences, of two tokens and of one, attend within themselves. Equal scores make each output a running mean.
func ExampleStream_Attention() {
	ctx, err := serrate.Open(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer ctx.Close()
	qk, err := ctx.Zeros(serrate.BFloat16, 3, 1, 2)
	if err != nil {
		log.Fatal(err)
	}
	defer qk.Close()
	v, err := serrate.FromFloat32(ctx.Stream, serrate.BFloat16, []float32{1, 2, 3, 4, 5, 6}, 3, 1, 2)
	if err != nil {
		log.Fatal(err)
	}
	defer v.Close()
	offsets, err := serrate.FromSlice(ctx.Stream, []int32{0, 2, 3})
	if err != nil {
		log.Fatal(err)
	}
	defer offsets.Close()

	out, err := ctx.Attention(qk, qk, v, &serrate.AttentionOptions{QOffsets: offsets, Causal: true})
	if err != nil {
		log.Fatal(err)
	}
	defer out.Close()
	fmt.Println(serrate.ToFloat32(out))
	// Output: [1 2 2 3 5 6] <nil>
}

// K is a view of a fused [tokens, 3, heads, dim] tensor. Nothing is copied.
func ExampleTensor_Select() {
	ctx, _ := serrate.Open(nil)
	defer ctx.Close()
	qkv, _ := ctx.Zeros(serrate.Float16, 10, 3, 4, 64)
	defer qkv.Close()
	k, _ := qkv.Select(1, 1)
	fmt.Println(k, k.Strides())
	// Output: float16 [10 4 64] [768 64 1]
}

func ExampleWithSlice() {
	ctx, _ := serrate.Open(&serrate.Options{Device: serrate.CPU})
	defer ctx.Close()
	x, _ := ctx.Zeros(serrate.Int32, 3)
	defer x.Close()
	if err := serrate.WithSlice(x, func(data []int32) { data[1] = 7 }); err != nil {
		log.Fatal(err)
	}
	fmt.Println(serrate.ToSlice[int32](x))
	// Output: [0 7 0] <nil>
}

func ExampleCode() {
	ctx, _ := serrate.Open(nil)
	defer ctx.Close()
	x, _ := ctx.Zeros(serrate.Float32, 2)
	x.Close()
	_, err := serrate.ToFloat32(x)
	fmt.Println(errors.Is(err, serrate.ErrClosed), err)
	// Output: true serrate: the tensor (float32 [2]) is closed
}
