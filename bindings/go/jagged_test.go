package serrate

import (
	"math"
	"testing"
)

func floats(s *Stream, values []float32, shape ...int) *Tensor {
	return must(FromSlice(s, values, shape...))
}

func requireValues(t *testing.T, got *Tensor, shape []int, want ...float64) {
	t.Helper()
	requireEqual(t, got.Shape(), shape)
	requireClose(t, got, want)
}

func TestJaggedProducts(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		s := ctx.Stream
		offsets := must(s.LengthsToOffsets(int32s(s, 2, 0, 1), nil))
		requireEqual(t, must(ToSlice[int32](offsets)), []int32{0, 2, 2, 3})
		x, y := floats(s, []float32{1, 2, 3, 4, 5, 6}, 3, 2), floats(s, []float32{1, 10, 100}, 3, 1)
		summed := must(s.JaggedJaggedBMM(x, y, offsets, nil))
		requireValues(t, summed, []int{3, 2, 1}, 31, 42, 0, 0, 500, 600)
		requireValues(t, must(s.JaggedJaggedBMM(x, y, offsets, &JaggedOptions{MaxLength: 1})), []int{3, 2, 1}, 1, 2, 0, 0, 500, 600)
		applied := must(s.JaggedDenseBMM(y, offsets, must(summed.Transpose(1, 2)), floats(s, []float32{1, 2}), nil))
		requireValues(t, applied, []int{3, 2}, 32, 44, 311, 422, 50001, 60002)

		blocks := must(s.JaggedPairwiseBMM(x, x, offsets, 0, nil))
		requireValues(t, blocks, []int{5}, 5, 11, 11, 25, 61)
		requireValues(t, must(s.JaggedPairwiseBMM(x, x, offsets, 6, &JaggedOptions{MaxLength: NoRows})), []int{6}, 0, 0, 0, 0, 0, 0)
		blocks = floats(s, []float32{1, 2, 3, 4, 5})
		requireValues(t, must(s.SquareJaggedBMM(blocks, y, offsets, false, nil)), []int{3, 1}, 21, 43, 500)
		requireValues(t, must(s.SquareJaggedBMM(blocks, y, offsets, true, nil)), []int{3, 1}, 31, 42, 500)
	})
}

func TestJaggedSoftmaxAndReductions(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		s := ctx.Stream
		offsets := int32s(s, 0, 2, 2, 3)
		softmax := must(s.JaggedSoftmax(floats(s, []float32{0, float32(math.Log(3)), 7}), offsets, nil))
		requireValues(t, softmax, []int{3}, 0.25, 0.75, 1)
		values := floats(s, []float32{16, 0, 5})
		requireValues(t, must(s.JaggedSoftmaxBackward(values, softmax, offsets, nil)), []int{3}, 3, -3, 0)
		grad := floats(s, []float32{6, 1, 9})
		for reduction, want := range map[Reduction][2][]float64{
			ReduceSum: {{16, 0, 5}, {6, 6, 9}}, ReduceMean: {{8, 0, 5}, {3, 3, 9}}, ReduceMax: {{16, 0, 5}, {6, 0, 9}},
		} {
			requireValues(t, must(s.JaggedReduce(values, offsets, reduction, nil)), []int{3}, want[0]...)
			requireValues(t, must(s.JaggedReduceBackward(grad, values, offsets, reduction, nil)), []int{3}, want[1]...)
		}
	})
}

func TestJaggedRowsMove(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		s := ctx.Stream
		mask := must(FromSlice(s, []int32{1, 0, 1, 0, 0, 1}, 2, 3))
		offsets, values := must(s.MaskToOffsets(mask, nil)), floats(s, []float32{1, 2, 3})
		padded := must(s.JaggedToPadded(values, offsets, 3, -1, &PaddingOptions{Mask: mask}))
		requireValues(t, padded, []int{2, 3}, 1, -1, 2, -1, -1, 3)
		requireValues(t, must(s.PaddedToJagged(padded, offsets, 0, &PaddingOptions{Mask: mask})), []int{3}, 1, 2, 3)
		requireValues(t, must(s.PaddedToJagged(padded, offsets, 4, nil)), []int{4}, 1, -1, -1, 0)
		requireValues(t, must(s.JaggedAdd(values, offsets, padded, nil)), []int{3}, 2, 1, 2)
		requireValues(t, must(s.JaggedMultiply(values, offsets, padded, &ElementwiseOptions{Positions: 2})), []int{2, 2}, 1, -2, -3, 0)

		selection := Selection{Indices: int32s(s, 1, 0, 0), Starts: int32s(s, 0, 1, 1), MaxLength: 1}
		out, outOffsets, err := s.JaggedSelect(values, offsets, selection, 0, nil)
		ok(err)
		requireValues(t, out, []int{3}, 3, 2, 2)
		requireEqual(t, must(ToSlice[int32](outOffsets)), []int32{0, 1, 2, 3})
		requireValues(t, must(s.JaggedSelectBackward(out, offsets, outOffsets, selection, 0, nil)), []int{3}, 0, 4, 3)
	})
}

func TestJaggedErrorsNameTheirCause(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		s := ctx.Stream
		x, offsets := floats(s, []float32{1, 2, 3}, 3, 1), int32s(s, 0, 3)
		requireError(t, errorOf(s.JaggedSoftmax(x, nil, nil)), ErrInvalidArgument, "offsets is absent")
		requireError(t, errorOf(s.PaddedToJagged(nil, offsets, 0, nil)), ErrInvalidArgument, "padded is absent")
		requireError(t, errorOf(s.JaggedReduce(x, offsets, 7, nil)), ErrInvalidArgument, "reduction is 7")
		requireError(t, faultOf(s, errorOf(s.JaggedPairwiseBMM(x, x, int32s(s, 0, 1<<30), 0, nil))), ErrFault, "offsets[1]")
		_, _, err := s.JaggedSelect(x, offsets, Selection{Indices: int32s(s, 1)}, 0, nil)
		requireError(t, faultOf(s, err), ErrFault, "indices[0] is 1")
	})
}

func TestAFaultInCountingASelectionGoesToItsStatus(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		s := ctx.Stream
		x, offsets := floats(s, []float32{1, 2, 3}), int32s(s, 0, 3)
		options := &SelectOptions{Status: must(s.Zeros(Int64, StatusSize))}
		_, _, err := s.JaggedSelect(x, offsets, Selection{Indices: int32s(s, 1)}, 0, options)
		requireError(t, err, ErrFault, "indices[0] is 1")
		requireError(t, CheckStatus(options.Status), ErrFault, "indices[0] is 1")
		out, _, err := s.JaggedSelect(x, offsets, Selection{}, 0, options)
		requireValues(t, must(out, err), []int{3}, 1, 2, 3)
		requireEqual(t, CheckStatus(options.Status), nil)
	})
}

func TestJaggedRowsJoinSplitAndBroadcast(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		s := ctx.Stream
		x, xOffsets := floats(s, []float32{1, 2, 3}), int32s(s, 0, 2, 3)
		y, yOffsets := floats(s, []float32{10, 20}), int32s(s, 0, 1, 2)
		joined, offsets, err := s.JaggedConcat(x, xOffsets, y, yOffsets, nil)
		requireValues(t, must(joined, err), []int{5}, 1, 2, 10, 3, 20)
		requireEqual(t, must(ToSlice[int32](offsets)), []int32{0, 3, 5})
		first, second, err := s.JaggedSplit(joined, xOffsets, yOffsets, 4, 0, nil)
		requireValues(t, must(first, err), []int{4}, 1, 2, 3, 0)
		requireValues(t, second, []int{2}, 10, 20)
		_, _, err = s.JaggedConcat(x, xOffsets, y, yOffsets, &ConcatOptions{Total: 4})
		requireError(t, faultOf(s, err), ErrFault, "x_offsets[2] + y_offsets[2] is 5")

		requireValues(t, must(s.JaggedAdd(x, xOffsets, y, &ElementwiseOptions{Broadcast: PerSegment})), []int{3}, 11, 12, 23)
		rows := floats(s, []float32{1, 2, 3, 4}, 2, 2)
		scaled := must(s.JaggedMultiply(rows, yOffsets, y, &ElementwiseOptions{Broadcast: PerRow}))
		requireValues(t, scaled, []int{2, 2}, 10, 20, 60, 80)
	})
}
