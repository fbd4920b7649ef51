package serrate

import "serrate/internal/native"

// Ties says where a value goes that lies halfway between two results.
type Ties int32

// The rules for ties.
const (
	TiesAway Ties = native.SERRATE_TIES_AWAY // Away from zero, like math.Round.
	TiesEven Ties = native.SERRATE_TIES_EVEN // Like math.RoundToEven.
)

// RoundOptions are the options of [Stream.Round]. The zero value of each field is its default.
type RoundOptions struct {
	Decimals int // 2 rounds to hundredths, and -2 to hundreds.
	Ties     Ties
	Out      *Tensor // Receives the result, in place of a new tensor. It may be x.
}

// Round rounds each element of x, which is of a float type, int32 or int64. A result beyond the type's range becomes
// the nearest finite value.
func (s *Stream) Round(x *Tensor, options *RoundOptions) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	args := &native.RoundArgs{X: c.use(x), Decimals: c.int32Of(o.Decimals, "Decimals"), Ties: int32(o.Ties)}
	return prepare(c, native.RoundOperation, args).result("out", &args.Out, o.Out)
}
