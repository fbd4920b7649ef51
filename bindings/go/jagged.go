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
	args := &native.JaggedJaggedBmmArgs{
		X: c.use(x), Y: c.use(y), Offsets: c.use(offsets), Status: c.use(o.Status), MaxLength: int64(o.MaxLength),
	}
	return prepare(c, native.JaggedJaggedBmmOperation, args).result("out", &args.Out, o.Out)
}

// JaggedDenseBMM computes X y[b] + bias for each segment b: x [rows, k] and y [batch, k, n] give [rows, n]. y may be a
// transposed view. bias is nil, [n] or [batch, n]. This and [Stream.JaggedJaggedBMM] are each other's gradients.
func (s *Stream) JaggedDenseBMM(x, offsets, y, bias *Tensor, options *JaggedOptions) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	args := &native.JaggedDenseBmmArgs{
		X: c.use(x), Y: c.use(y), Bias: c.use(bias), Offsets: c.use(offsets), Status: c.use(o.Status),
		MaxLength: int64(o.MaxLength),
	}
	return prepare(c, native.JaggedDenseBmmOperation, args).result("out", &args.Out, o.Out)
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
	args := &native.JaggedPairwiseBmmArgs{
		X: c.use(x), Y: c.use(y), Offsets: c.use(offsets), Status: c.use(o.Status), MaxLength: int64(o.MaxLength),
	}
	return prepare(c, native.JaggedPairwiseBmmOperation, args).sized(total).result("out", &args.Out, o.Out)
}

// SquareJaggedBMM computes A Y for each segment, or A^T Y if transpose is set. A is its L x L block of blocks, and y is
// [rows, n]. This and [Stream.JaggedPairwiseBMM] are each other's gradients.
func (s *Stream) SquareJaggedBMM(blocks, y, offsets *Tensor, transpose bool, options *JaggedOptions) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	args := &native.SquareJaggedBmmArgs{
		Blocks: c.use(blocks), Y: c.use(y), Offsets: c.use(offsets), Status: c.use(o.Status),
		MaxLength: int64(o.MaxLength), Transpose: flag(transpose),
	}
	return prepare(c, native.SquareJaggedBmmOperation, args).result("out", &args.Out, o.Out)
}

// JaggedSoftmax takes the softmax down the rows of each segment, for each column. Out may be values.
func (s *Stream) JaggedSoftmax(values, offsets *Tensor, options *JaggedOptions) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	args := &native.JaggedSoftmaxArgs{
		Values: c.use(values), Offsets: c.use(offsets), Status: c.use(o.Status), MaxLength: int64(o.MaxLength),
	}
	return prepare(c, native.JaggedSoftmaxOperation, args).result("out", &args.Out, o.Out)
}

// JaggedSoftmaxBackward computes the gradient of [Stream.JaggedSoftmax], whose result was softmax.
func (s *Stream) JaggedSoftmaxBackward(gradOut, softmax, offsets *Tensor, options *JaggedOptions) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	args := &native.JaggedSoftmaxBackwardArgs{
		GradOut: c.use(gradOut), Out: c.use(softmax), Offsets: c.use(offsets), Status: c.use(o.Status),
		MaxLength: int64(o.MaxLength),
	}
	return prepare(c, native.JaggedSoftmaxBackwardOperation, args).result("grad_values", &args.GradValues, o.Out)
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
	args := &native.JaggedReduceArgs{
		Values: c.use(values), Offsets: c.use(offsets), Status: c.use(o.Status), MaxLength: int64(o.MaxLength),
		Reduction: int32(reduction),
	}
	return prepare(c, native.JaggedReduceOperation, args).result("out", &args.Out, o.Out)
}

// JaggedReduceBackward computes the gradient of [Stream.JaggedReduce]. Rows that tie for a maximum share it evenly. A
// sum or a mean uses only the shape of values, which may be nil if there is an Out.
func (s *Stream) JaggedReduceBackward(
	gradOut, values, offsets *Tensor, reduction Reduction, options *JaggedOptions,
) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	args := &native.JaggedReduceBackwardArgs{
		GradOut: c.use(gradOut), Values: c.use(values), Offsets: c.use(offsets), Status: c.use(o.Status),
		MaxLength: int64(o.MaxLength), Reduction: int32(reduction),
	}
	return prepare(c, native.JaggedReduceBackwardOperation, args).result("grad_values", &args.GradValues, o.Out)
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
