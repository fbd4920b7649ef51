package serrate

import "serrate/internal/native"

// LinearOptions are the options of [Stream.Linear]. The zero value of each field is its default.
type LinearOptions struct {
	Bias       *Tensor // [out], of x's type or Float32.
	Activation Activation
	AllowTF32  bool    // A GPU may round Float32 operands to TF32, which is faster.
	Out        *Tensor // Receives the result, in place of a new tensor.
}

// Linear computes activation(x * transpose(weight) + bias). x is [..., in], weight is [out, in] and the result is
// [..., out], all of one floating-point type. For a weight stored as [in, out], pass its transposed view.
func (s *Stream) Linear(x, weight *Tensor, options *LinearOptions) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	out := c.output(o.Out, x.DType(), x.shapeWith(-1, weight.Size(0))...)
	return result(out, run(c, native.LinearWorkspaceSize, native.Linear, &native.LinearArgs{
		X: c.use(x), Weight: c.use(weight), Bias: c.use(o.Bias), Out: c.use(out),
		Activation: int32(o.Activation), AllowTf32: flag(o.AllowTF32),
	}))
}

// MatmulInt8Options are the options of [Stream.MatmulInt8].
type MatmulInt8Options struct {
	Out *Tensor // Receives the result, in place of a new tensor.
}

// MatmulInt8 multiplies a, [..., k], by b, [k, n], exactly, into Int32. It is fastest when b is the transposed view of
// an [n, k] weight. A sum beyond Int32, which takes a k above 131,071, is a fault.
func (s *Stream) MatmulInt8(a, b *Tensor, options *MatmulInt8Options) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	out := c.output(o.Out, Int32, a.shapeWith(-1, b.Size(1))...)
	args := &native.MatmulInt8Args{A: c.use(a), B: c.use(b), Out: c.use(out)}
	return result(out, run(c, native.MatmulInt8WorkspaceSize, native.MatmulInt8, args))
}

// Quantized is an Int8 tensor with a Float32 scale for each row, or one for all. The rows of a weight are its channels.
type Quantized struct {
	Values *Tensor // [..., width].
	Scale  *Tensor // [...], or one element.
}

// QuantizedLinearOptions are the options of [Stream.QuantizedLinear]. The zero value of each field is its default.
type QuantizedLinearOptions struct {
	Bias       *Tensor // [out], of the result's type or Float32.
	Activation Activation
	DType      DType   // The result's type: by default that of Bias, or else Float32.
	Out        *Tensor // Receives the result, in place of a new tensor.
}

// QuantizedLinear is [Stream.Linear] on Int8 operands: their exact product is multiplied by both scales.
func (s *Stream) QuantizedLinear(x, weight Quantized, options *QuantizedLinearOptions) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	out := c.output(o.Out, typeOrFloat32(o.DType, o.Bias.DType()), x.Values.shapeWith(-1, weight.Values.Size(0))...)
	return result(out, run(c, native.QuantizedLinearWorkspaceSize, native.QuantizedLinear, &native.QuantizedLinearArgs{
		X: c.use(x.Values), XScale: c.use(x.Scale), Weight: c.use(weight.Values), WeightScale: c.use(weight.Scale),
		Bias: c.use(o.Bias), Out: c.use(out), Activation: int32(o.Activation),
	}))
}

// QuantizeOptions are the options of [Stream.Quantize]. The zero value of each field is its default.
type QuantizeOptions struct {
	// FixedScale is used, and returned, in place of each row's largest magnitude / 127.
	FixedScale *Tensor
	Out        *Tensor // Receives the values, in place of a new tensor.
}

// Quantize rounds x / scale to Int8 within [-127, 127], with ties to even. A row of zeros gets the scale 1.
func (s *Stream) Quantize(x *Tensor, options *QuantizeOptions) (Quantized, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	rows := x.Shape()
	if len(rows) > 0 {
		rows = rows[:len(rows)-1]
	}
	q := Quantized{c.output(o.Out, Int8, x.Shape()...), c.output(o.FixedScale, Float32, rows...)}
	args := &native.QuantizeArgs{
		X: c.use(x), Out: c.use(q.Values), Scale: c.use(q.Scale), FixedScale: flag(o.FixedScale != nil),
	}
	if err := run(c, native.QuantizeWorkspaceSize, native.Quantize, args); err != nil {
		return Quantized{}, err
	}
	return q, nil
}

// DequantizeOptions are the options of [Stream.Dequantize]. The zero value of each field is its default.
type DequantizeOptions struct {
	ColumnScale *Tensor // [width] or one element; Float32.
	DType       DType   // The result's type: by default Float32.
	Out         *Tensor // Receives the result, in place of a new tensor.
}

// Dequantize multiplies the values, which may also be the Int32 sums of [Stream.MatmulInt8], by their scales.
func (s *Stream) Dequantize(x Quantized, options *DequantizeOptions) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	out := c.output(o.Out, typeOrFloat32(o.DType), x.Values.Shape()...)
	return result(out, run(c, native.DequantizeWorkspaceSize, native.Dequantize, &native.DequantizeArgs{
		X: c.use(x.Values), Scale: c.use(x.Scale), ColumnScale: c.use(o.ColumnScale), Out: c.use(out),
	}))
}

// typeOrFloat32 returns the first type that is set.
func typeOrFloat32(choices ...DType) DType {
	for _, dtype := range choices {
		if dtype != noDType {
			return dtype
		}
	}
	return Float32
}
