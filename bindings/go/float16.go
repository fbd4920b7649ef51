package serrate

import "math"

// F16 holds the bits of an IEEE half-precision number: an element of type [Float16].
type F16 uint16

// BF16 holds the upper half of a float32's bits: an element of type [BFloat16].
type BF16 uint16

const (
	float32Sign     = 0x80000000
	float32Infinity = 0x7f800000
	exponentShift   = (127 - 15) << 23 // The difference between the biases of float32 and float16.
)

// ToF16 rounds to the nearest value, and ties to even. Too large a value gives infinity.
func ToF16(value float32) F16 {
	bits := math.Float32bits(value)
	sign, magnitude := F16(bits>>16&0x8000), bits&^float32Sign
	switch {
	case magnitude > float32Infinity:
		return sign | 0x7e00
	case magnitude >= math.Float32bits(65520):
		return sign | 0x7c00
	case magnitude < math.Float32bits(0x1p-14):
		return sign | F16(math.RoundToEven(math.Abs(float64(value))*0x1p24))
	}
	return sign | F16((magnitude-exponentShift+0xfff+magnitude>>13&1)>>13)
}

// Float32 returns the exact value.
func (h F16) Float32() float32 {
	sign, magnitude := uint32(h&0x8000)<<16, uint32(h&0x7fff)
	switch {
	case magnitude >= 0x7c00:
		return math.Float32frombits(sign | float32Infinity | magnitude<<13)
	case magnitude < 0x400:
		return math.Float32frombits(sign | math.Float32bits(float32(magnitude)*0x1p-24))
	}
	return math.Float32frombits(sign | (magnitude<<13 + exponentShift))
}

// ToBF16 rounds to the nearest value, and ties to even.
func ToBF16(value float32) BF16 {
	bits := math.Float32bits(value)
	if bits&^float32Sign > float32Infinity {
		return BF16(bits>>16 | 0x40) // Rounding could turn a NaN into infinity.
	}
	return BF16((bits + 0x7fff + bits>>16&1) >> 16)
}

// Float32 returns the exact value.
func (b BF16) Float32() float32 { return math.Float32frombits(uint32(b) << 16) }
