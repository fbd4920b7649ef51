package serrate

import "serrate/internal/native"

// NoRows is the MaxLength that cuts every row, since 0 means no limit.
const NoRows = native.SERRATE_NO_ROWS

// JaggedOptions are the options of the products, softmax and reductions of jagged tensors.
//
// A jagged tensor is values [rows, ...] with offsets [batch + 1], int32 or int64: segment b has the rows from
// offsets[b] up to offsets[b+1]. Rows of a result that belong to no segment are zero.
type JaggedOptions struct {
	MaxLength int     // Uses only so many rows of each segment, and zeroes a jagged result's other rows.
	Out       *Tensor // Receives the result, in place of a new tensor.
	Status    *Tensor // See [StatusSize].
}

// JaggedJaggedBMM computes X^T Y for each segment: x [rows, m] and y [rows, n] give [batch, m, n].
func (s *Stream) JaggedJaggedBMM(x, y, offsets *Tensor, options *JaggedOptions) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	out := c.output(o.Out, x.DType(), segmentCount(offsets), x.Size(1), y.Size(1))
	return result(out, run(c, native.JaggedJaggedBmmWorkspaceSize, native.JaggedJaggedBmm, &native.JaggedJaggedBmmArgs{
		X: c.use(x), Y: c.use(y), Offsets: c.use(offsets), Out: c.use(out), Status: c.use(o.Status),
		MaxLength: int64(o.MaxLength),
	}))
}

// JaggedDenseBMM computes X y[b] + bias for each segment b: x [rows, k] and y [batch, k, n] give [rows, n]. y may be a
// transposed view. bias is nil, [n] or [batch, n]. This and [Stream.JaggedJaggedBMM] are each other's gradients.
func (s *Stream) JaggedDenseBMM(x, offsets, y, bias *Tensor, options *JaggedOptions) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	out := c.output(o.Out, x.DType(), x.Size(0), y.Size(2))
	return result(out, run(c, native.JaggedDenseBmmWorkspaceSize, native.JaggedDenseBmm, &native.JaggedDenseBmmArgs{
		X: c.use(x), Y: c.use(y), Bias: c.use(bias), Offsets: c.use(offsets), Out: c.use(out), Status: c.use(o.Status),
		MaxLength: int64(o.MaxLength),
	}))
}

// JaggedPairwiseBMM computes X Y^T for each segment: x and y [rows, k] give row-major L x L blocks, end to end. total
// is the result's length, at least the sum of L^2. If it is 0 and there is no Out, the call waits to read the offsets.
func (s *Stream) JaggedPairwiseBMM(x, y, offsets *Tensor, total int, options *JaggedOptions) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	if total == 0 && o.Out == nil {
		// Bad offsets are for the library to report; they must not ask for a huge result first.
		ends := c.readOffsets(offsets)
		for b := 1; b < len(ends) && 0 <= ends[b-1] && ends[b-1] <= ends[b] && ends[b] <= x.Size(0); b++ {
			total += (ends[b] - ends[b-1]) * (ends[b] - ends[b-1])
		}
	}
	out := c.output(o.Out, x.DType(), total)
	args := &native.JaggedPairwiseBmmArgs{
		X: c.use(x), Y: c.use(y), Offsets: c.use(offsets), Out: c.use(out), Status: c.use(o.Status),
		MaxLength: int64(o.MaxLength),
	}
	return result(out, run(c, native.JaggedPairwiseBmmWorkspaceSize, native.JaggedPairwiseBmm, args))
}

// SquareJaggedBMM computes A Y for each segment, or A^T Y if transpose is set. A is its L x L block of blocks, and y is
// [rows, n]. This and [Stream.JaggedPairwiseBMM] are each other's gradients.
func (s *Stream) SquareJaggedBMM(blocks, y, offsets *Tensor, transpose bool, options *JaggedOptions) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	out := c.output(o.Out, y.DType(), y.Shape()...)
	return result(out, run(c, native.SquareJaggedBmmWorkspaceSize, native.SquareJaggedBmm, &native.SquareJaggedBmmArgs{
		Blocks: c.use(blocks), Y: c.use(y), Offsets: c.use(offsets), Out: c.use(out), Status: c.use(o.Status),
		MaxLength: int64(o.MaxLength), Transpose: flag(transpose),
	}))
}

// JaggedSoftmax takes the softmax down the rows of each segment, for each column. Out may be values.
func (s *Stream) JaggedSoftmax(values, offsets *Tensor, options *JaggedOptions) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	out := c.output(o.Out, values.DType(), values.Shape()...)
	return result(out, run(c, native.JaggedSoftmaxWorkspaceSize, native.JaggedSoftmax, &native.JaggedSoftmaxArgs{
		Values: c.use(values), Offsets: c.use(offsets), Out: c.use(out), Status: c.use(o.Status),
		MaxLength: int64(o.MaxLength),
	}))
}

// JaggedSoftmaxBackward computes the gradient of [Stream.JaggedSoftmax], whose result was softmax.
func (s *Stream) JaggedSoftmaxBackward(gradOut, softmax, offsets *Tensor, options *JaggedOptions) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	grad := c.output(o.Out, gradOut.DType(), gradOut.Shape()...)
	args := &native.JaggedSoftmaxBackwardArgs{
		GradOut: c.use(gradOut), Out: c.use(softmax), Offsets: c.use(offsets), GradValues: c.use(grad),
		Status: c.use(o.Status), MaxLength: int64(o.MaxLength),
	}
	return result(grad, run(c, native.JaggedSoftmaxBackwardWorkspaceSize, native.JaggedSoftmaxBackward, args))
}

// Reduction says how [Stream.JaggedReduce] combines a segment's rows.
type Reduction int32

// The reductions.
const (
	ReduceSum  Reduction = native.SERRATE_REDUCE_SUM
	ReduceMean Reduction = native.SERRATE_REDUCE_MEAN
	ReduceMax  Reduction = native.SERRATE_REDUCE_MAX
)

// JaggedReduce combines the rows of each segment: [rows, ...] gives [batch, ...]. An empty segment gives zeros.
func (s *Stream) JaggedReduce(values, offsets *Tensor, reduction Reduction, options *JaggedOptions) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	out := c.output(o.Out, values.DType(), rowsLike(values, 1, segmentCount(offsets))...)
	return result(out, run(c, native.JaggedReduceWorkspaceSize, native.JaggedReduce, &native.JaggedReduceArgs{
		Values: c.use(values), Offsets: c.use(offsets), Out: c.use(out), Status: c.use(o.Status),
		MaxLength: int64(o.MaxLength), Reduction: int32(reduction),
	}))
}

// JaggedReduceBackward computes the gradient of [Stream.JaggedReduce]. Rows that tie for a maximum share it evenly. A
// sum or a mean uses only the shape of values, which may be nil if there is an Out.
func (s *Stream) JaggedReduceBackward(
	gradOut, values, offsets *Tensor, reduction Reduction, options *JaggedOptions,
) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	grad := c.output(o.Out, values.DType(), values.Shape()...)
	args := &native.JaggedReduceBackwardArgs{
		GradOut: c.use(gradOut), Values: c.use(values), Offsets: c.use(offsets), GradValues: c.use(grad),
		Status: c.use(o.Status), MaxLength: int64(o.MaxLength), Reduction: int32(reduction),
	}
	return result(grad, run(c, native.JaggedReduceBackwardWorkspaceSize, native.JaggedReduceBackward, args))
}

func segmentCount(offsets *Tensor) int {
	if offsets.Size(0) == 0 {
		return 0
	}
	return offsets.Size(0) - 1
}

// rowsLike is t's shape with its first axes replaced.
func rowsLike(t *Tensor, axes int, leading ...int) []int {
	if t.Rank() < axes {
		return leading
	}
	return append(leading, t.Shape()[axes:]...)
}

// readOffsets waits for offsets. It gives nothing for a tensor of another type, which the library then names.
func (c *call) readOffsets(offsets *Tensor) []int {
	if c.err == nil && offsets.DType() == Int32 {
		values, err := ToSlice[int32](offsets)
		c.fail(err)
		return convert(values, func(value int32) int { return int(value) })
	}
	if c.err == nil && offsets.DType() == Int64 {
		values, err := ToSlice[int64](offsets)
		c.fail(err)
		return convert(values, toInt)
	}
	return nil
}
