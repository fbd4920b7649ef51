package serrate

import (
	"math"
	"testing"
)

// requireConversions checks every finite value against the format's definition, and both sides of every tie.
func requireConversions[T F16 | BF16](t *testing.T, fractionBits int, narrow func(float32) T, widen func(T) float32) {
	infinity := T(0x7fff >> fractionBits << fractionBits)
	valueOf := func(bits T) float64 {
		exponent, fraction := int(bits>>fractionBits), math.Ldexp(float64(bits&(1<<fractionBits-1)), -fractionBits)
		bias := 1<<(14-fractionBits) - 1
		if exponent == 0 {
			return math.Ldexp(fraction, 1-bias)
		}
		return math.Ldexp(1+fraction, exponent-bias)
	}
	for bits := T(0); bits < infinity; bits++ {
		value, tie := float32(valueOf(bits)), float32((valueOf(bits)+valueOf(bits+1))/2)
		requireEqual(t, [2]float32{widen(bits), widen(bits | 0x8000)}, [2]float32{value, -value})
		below, above := math.Nextafter32(tie, 0), math.Nextafter32(tie, math.MaxFloat32)
		requireEqual(t, [5]T{narrow(value), narrow(-value), narrow(below), narrow(tie), narrow(above)},
			[5]T{bits, bits | 0x8000, bits, bits + bits&1, bits + 1})
	}
	requireEqual(t, narrow(float32(math.Inf(1))), infinity)
	requireEqual(t, widen(infinity|0x8000), float32(math.Inf(-1)))
	for _, nan := range []uint32{0x7f800001, 0x7fc00000, 0xffffffff} {
		requireEqual(t, math.IsNaN(float64(widen(narrow(math.Float32frombits(nan))))), true)
	}
}

func TestFloat16Conversions(t *testing.T)  { requireConversions(t, 10, ToF16, F16.Float32) }
func TestBFloat16Conversions(t *testing.T) { requireConversions(t, 7, ToBF16, BF16.Float32) }
