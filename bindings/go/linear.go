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
	args := &native.LinearArgs{
		X: c.use(x), Weight: c.use(weight), Bias: c.use(o.Bias), Activation: int32(o.Activation),
		AllowTf32: flag(o.AllowTF32),
	}
	return prepare(c, native.LinearOperation, args).result("out", &args.Out, o.Out)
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
	args := &native.MatmulInt8Args{A: c.use(a), B: c.use(b)}
	return prepare(c, native.MatmulInt8Operation, args).result("out", &args.Out, o.Out)
}

// Quantized is an Int8 or Float8E4M3 tensor with a Float32 scale for each row, or one for all.
// The rows of a weight are its channels.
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

// QuantizedLinear is [Stream.Linear] on 8-bit operands of one type: their product is multiplied by both scales.
func (s *Stream) QuantizedLinear(x, weight Quantized, options *QuantizedLinearOptions) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	args := &native.QuantizedLinearArgs{
		X: c.use(x.Values), XScale: c.use(x.Scale), Weight: c.use(weight.Values), WeightScale: c.use(weight.Scale),
		Bias: c.use(o.Bias), Activation: int32(o.Activation),
	}
	return prepare(c, native.QuantizedLinearOperation, args).typed(o.DType).result("out", &args.Out, o.Out)
}

// QuantizeOptions are the options of [Stream.Quantize]. The zero value of each field is its default.
type QuantizeOptions struct {
	// FixedScale is used, and returned, in place of each row's largest magnitude over the type's limit.
	FixedScale *Tensor
	DType      DType   // Int8, the default, whose limit is 127; or Float8E4M3, whose limit is 448.
	Out        *Tensor // Receives the values, in place of a new tensor.
}

// Quantize rounds x / scale to 8 bits within the limit, with ties to even. A row of zeros gets the scale 1.
func (s *Stream) Quantize(x *Tensor, options *QuantizeOptions) (Quantized, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	args := &native.QuantizeArgs{X: c.use(x), FixedScale: flag(o.FixedScale != nil)}
	p := prepare(c, native.QuantizeOperation, args).typed(o.DType)
	q := Quantized{p.output("out", &args.Out, o.Out), p.output("scale", &args.Scale, o.FixedScale)}
	return result(q, p.run())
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
	args := &native.DequantizeArgs{X: c.use(x.Values), Scale: c.use(x.Scale), ColumnScale: c.use(o.ColumnScale)}
	return prepare(c, native.DequantizeOperation, args).typed(o.DType).result("out", &args.Out, o.Out)
}
