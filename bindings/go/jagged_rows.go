package serrate

import "serrate/internal/native"

// OffsetsOptions are the options of [Stream.LengthsToOffsets] and [Stream.MaskToOffsets].
type OffsetsOptions struct {
	Out    *Tensor // Receives the result, in place of a new tensor. It is int32 or int64.
	Status *Tensor // See [StatusSize].
}

// LengthsToOffsets gives 0 and the running sums of lengths, which is [batch] or [lists, batch], in its type.
func (s *Stream) LengthsToOffsets(lengths *Tensor, options *OffsetsOptions) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	args := &native.LengthsToOffsetsArgs{Lengths: c.use(lengths), Status: c.use(o.Status)}
	return prepare(c, native.LengthsToOffsetsOperation, args).result("offsets", &args.Offsets, o.Out)
}

// MaskToOffsets gives the offsets of the positions that a [batch, positions] mask keeps. They are int32, unless the
// mask has 2^31 elements or more. See Mask of [PaddingOptions].
func (s *Stream) MaskToOffsets(mask *Tensor, options *OffsetsOptions) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	args := &native.MaskToOffsetsArgs{Mask: c.use(mask), Status: c.use(o.Status)}
	return prepare(c, native.MaskToOffsetsOperation, args).result("offsets", &args.Offsets, o.Out)
}

// PaddingOptions are the options of [Stream.JaggedToPadded] and [Stream.PaddedToJagged].
type PaddingOptions struct {
	// Mask is [batch, positions], of bool or an integer type. Row i of a segment then stands at the i-th position that
	// is not 0, rather than at position i.
	Mask   *Tensor
	Out    *Tensor // Receives the result, in place of a new tensor.
	Status *Tensor // See [StatusSize].
}

// JaggedToPadded pads or cuts each segment: [rows, ...] of any type gives [batch, positions, ...].
func (s *Stream) JaggedToPadded(
	values, offsets *Tensor, positions int, paddingValue float64, options *PaddingOptions,
) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	args := &native.JaggedToPaddedArgs{
		Values: c.use(values), Offsets: c.use(offsets), Mask: c.use(o.Mask), Status: c.use(o.Status),
		PaddingValue: paddingValue,
	}
	return prepare(c, native.JaggedToPaddedOperation, args).sized(positions).result("out", &args.Out, o.Out)
}

// PaddedToJagged packs [batch, positions, ...] into [total, ...]. total is at least the last offset. If it is 0 and
// there is no Out, the call waits to read that. This and [Stream.JaggedToPadded] are each other's gradients.
func (s *Stream) PaddedToJagged(padded, offsets *Tensor, total int, options *PaddingOptions) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	rows := c.resultRows(total, o.Out, offsets)
	args := &native.PaddedToJaggedArgs{
		Padded: c.use(padded), Offsets: c.use(offsets), Mask: c.use(o.Mask), Status: c.use(o.Status),
	}
	return prepare(c, native.PaddedToJaggedOperation, args).sized(rows).result("out", &args.Out, o.Out)
}

// Broadcast says what y of [Stream.JaggedAdd] and [Stream.JaggedMultiply] holds, if it is neither padded nor like x.
type Broadcast int32

// The kinds of broadcast.
const (
	PerSegment Broadcast = native.SERRATE_BROADCAST_PER_SEGMENT // [batch, ...]: one row for all the rows of a segment.
	PerRow     Broadcast = native.SERRATE_BROADCAST_PER_ROW     // [rows] or [rows, 1]: one value for a whole row.
)

// ElementwiseOptions are the options of [Stream.JaggedAdd] and [Stream.JaggedMultiply].
type ElementwiseOptions struct {
	Positions int       // If not 0, the result is padded, as [batch, Positions, ...], rather than jagged.
	Out       *Tensor   // Receives the result, in either form. It may be x or y.
	Status    *Tensor   // See [StatusSize].
	Broadcast Broadcast // If set, the result is jagged, and Out is not y.
}

// JaggedAdd adds x [rows, ...] and y, which is [batch, positions, ...] or like x. Where one has no row, the result is
// the other.
func (s *Stream) JaggedAdd(x, offsets, y *Tensor, options *ElementwiseOptions) (*Tensor, error) {
	return s.elementwise(native.SERRATE_ELEMENTWISE_ADD, x, offsets, y, orZero(options))
}

// JaggedMultiply is like [Stream.JaggedAdd]. Where one operand has no row, the result is zero.
func (s *Stream) JaggedMultiply(x, offsets, y *Tensor, options *ElementwiseOptions) (*Tensor, error) {
	return s.elementwise(native.SERRATE_ELEMENTWISE_MULTIPLY, x, offsets, y, orZero(options))
}

func (s *Stream) elementwise(operation int32, x, offsets, y *Tensor, o *ElementwiseOptions) (*Tensor, error) {
	c := s.begin()
	defer c.end()
	args := &native.JaggedElementwiseArgs{
		X: c.use(x), Y: c.use(y), Offsets: c.use(offsets), Status: c.use(o.Status), Operation: operation,
		Broadcast: int64(o.Broadcast),
	}
	p := prepare(c, native.JaggedElementwiseOperation, args)
	if o.Positions != 0 {
		p.sized(o.Positions)
	}
	return p.result("out", &args.Out, o.Out)
}

// Selection says which rows [Stream.JaggedSelect] takes. The zero value takes all.
type Selection struct {
	Indices   *Tensor // The segments to take, repeats allowed.
	Starts    *Tensor // The first row of each, from 0 to its length.
	MaxLength int     // The most rows taken from each start.
}

// SelectOptions are the options of [Stream.JaggedSelect].
type SelectOptions struct {
	Out, OutOffsets *Tensor // Receive the results, in place of new tensors.
	Status          *Tensor // See [StatusSize].
}

// JaggedSelect selects and slices segments, and returns their rows and offsets. total is the result's rows, at least as
// many as are taken. If it is 0 and there is no Out, the call waits to count them.
func (s *Stream) JaggedSelect(
	values, offsets *Tensor, selection Selection, total int, options *SelectOptions,
) (out, outOffsets *Tensor, err error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	args := &native.JaggedSelectArgs{
		Values: c.use(values), Offsets: c.use(offsets), Indices: c.use(selection.Indices),
		Starts: c.use(selection.Starts), MaxLength: int64(selection.MaxLength), Status: c.use(o.Status),
	}
	p := prepare(c, native.JaggedSelectOperation, args)
	outOffsets = p.output("out_offsets", &args.OutOffsets, o.OutOffsets)
	if total == 0 && o.Out == nil && p.run() == nil && o.Status != nil {
		c.fail(CheckStatus(o.Status)) // After a fault the count means nothing.
	}
	if out, err = p.sized(c.resultRows(total, o.Out, outOffsets)).result("out", &args.Out, o.Out); err != nil {
		return nil, nil, err
	}
	return out, outOffsets, nil
}

// JaggedSelectBackward computes the gradient of [Stream.JaggedSelect], which adds up repeats. total is the rows of its
// values. If it is 0 and there is no Out, the call waits to read the last offset.
func (s *Stream) JaggedSelectBackward(
	gradOut, offsets, outOffsets *Tensor, selection Selection, total int, options *SelectBackwardOptions,
) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	rows := c.resultRows(total, o.Out, offsets)
	args := &native.JaggedSelectBackwardArgs{
		GradOut: c.use(gradOut), Offsets: c.use(offsets), Indices: c.use(selection.Indices),
		Starts: c.use(selection.Starts), OutOffsets: c.use(outOffsets), Status: c.use(o.Status),
	}
	return prepare(c, native.JaggedSelectBackwardOperation, args).sized(rows).result("grad_values", &args.GradValues, o.Out)
}

// SelectBackwardOptions are the options of [Stream.JaggedSelectBackward].
type SelectBackwardOptions struct {
	Out    *Tensor // Receives the result, in place of a new tensor.
	Status *Tensor // See [StatusSize].
}

// ConcatOptions are the options of [Stream.JaggedConcat].
type ConcatOptions struct {
	Total           int     // The result's rows. By default, as many as x and y have together.
	Out, OutOffsets *Tensor // Receive the results, in place of new tensors.
	Status          *Tensor // See [StatusSize].
}

// JaggedConcat puts each segment of y after that of x, and returns the rows and their offsets, which are xOffsets +
// yOffsets. This and [Stream.JaggedSplit] are each other's gradients.
func (s *Stream) JaggedConcat(
	x, xOffsets, y, yOffsets *Tensor, options *ConcatOptions,
) (out, outOffsets *Tensor, err error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	args := &native.JaggedConcatArgs{
		X: c.use(x), XOffsets: c.use(xOffsets), Y: c.use(y), YOffsets: c.use(yOffsets), Status: c.use(o.Status),
	}
	p := prepare(c, native.JaggedConcatOperation, args)
	if o.Total != 0 {
		p.sized(o.Total)
	}
	outOffsets = p.output("out_offsets", &args.OutOffsets, o.OutOffsets)
	if out, err = p.result("out", &args.Out, o.Out); err != nil {
		return nil, nil, err
	}
	return out, outOffsets, nil
}

// SplitOptions are the options of [Stream.JaggedSplit].
type SplitOptions struct {
	X, Y   *Tensor // Receive the results, in place of new tensors.
	Status *Tensor // See [StatusSize].
}

// JaggedSplit undoes [Stream.JaggedConcat]. Each total is the rows of its part, at least the last offset. If it is 0
// and the options give no tensor for that part, the call waits to read that.
func (s *Stream) JaggedSplit(
	values, xOffsets, yOffsets *Tensor, xTotal, yTotal int, options *SplitOptions,
) (x, y *Tensor, err error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	args := &native.JaggedSplitArgs{
		Values: c.use(values), XOffsets: c.use(xOffsets), YOffsets: c.use(yOffsets), Status: c.use(o.Status),
	}
	p := prepare(c, native.JaggedSplitOperation, args)
	x = p.sized(c.resultRows(xTotal, o.X, xOffsets)).output("x", &args.X, o.X)
	if y, err = p.sized(c.resultRows(yTotal, o.Y, yOffsets)).result("y", &args.Y, o.Y); err != nil {
		return nil, nil, err
	}
	return x, y, nil
}

// resultRows counts the rows of a new jagged result: total, or else the last offset.
func (c *call) resultRows(total int, given, offsets *Tensor) int {
	if total == 0 && given == nil {
		if ends := c.readOffsets(offsets); len(ends) > 0 && ends[len(ends)-1] > 0 {
			total = ends[len(ends)-1]
		}
	}
	return total
}
