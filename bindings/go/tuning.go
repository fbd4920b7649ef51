package serrate

import (
	"bytes"
	"strings"
	"time"

	"serrate/internal/native"
)

// TuneOptions are the options of [Context.Tune]. The zero value of each field is its default.
type TuneOptions struct {
	OutDType     DType // With Int8 operands, a floating-point type here tunes [Stream.QuantizedLinear].
	BiasDType    DType // By default there is no bias.
	Activation   Activation
	WeightLayout WeightLayout
	AllowTF32    bool          // As in [LinearOptions].
	Budget       time.Duration // No further candidate is tried after this long; by default a second.
}

// TuneResult is what [Context.Tune] measured.
type TuneResult struct {
	Choice     string        // The chosen kernel and its settings, as the file gives them.
	Tuned      time.Duration // One call of the choice.
	Untuned    time.Duration // One call of the kernel that runs without tuning.
	CublasLt   time.Duration // One call of cuBLASLt's first pick; 0 if cuBLASLt cannot do this product.
	Candidates int           // How many were timed.
}

// Tune finds the fastest GPU kernel for [m, k] by [k, n] with operands of this type, which the context's streams then
// use for every m that rounds up to the same power of two. It waits. The CPU has nothing to tune, and gives an error.
func (ctx *Context) Tune(m, k, n int, dtype DType, options *TuneOptions) (*TuneResult, error) {
	c, o := ctx.begin(), orZero(options)
	defer c.end()
	args := native.TuneArgs{
		M: int64(m), K: int64(k), N: int64(n), Dtype: int32(dtype), OutDtype: int32(o.OutDType),
		BiasDtype: int32(o.BiasDType), Activation: int32(o.Activation), WeightLayout: int32(o.WeightLayout),
		AllowTf32: flag(o.AllowTF32), BudgetSeconds: o.Budget.Seconds(),
	}
	var raw native.TuneResult
	err := c.do(func(context *native.Context, _ uintptr) *native.Error { return native.Tune(context, &args, &raw) })
	choice, _, _ := bytes.Cut(bytesOf(raw.Choice[:]), []byte{0})
	duration := func(microseconds float64) time.Duration {
		return time.Duration(microseconds * float64(time.Microsecond))
	}
	return result(&TuneResult{
		Choice: string(choice), Tuned: duration(raw.TunedMicroseconds), Untuned: duration(raw.UntunedMicroseconds),
		CublasLt: duration(raw.CublasltMicroseconds), Candidates: int(raw.Candidates),
	}, err)
}

// LoadTuning adds the choices in a file, from [Context.SaveTuning] or the command "serrate tune", to the context's.
func (ctx *Context) LoadTuning(path string) error { return ctx.withFile(native.TuningLoad, path) }

// SaveTuning merges the context's choices into a file, which many processes may do at once.
func (ctx *Context) SaveTuning(path string) error { return ctx.withFile(native.TuningSave, path) }

func (ctx *Context) withFile(entry func(*native.Context, string) *native.Error, path string) error {
	c := ctx.begin()
	defer c.end()
	if strings.ContainsRune(path, 0) {
		c.fail(failure(ErrInvalidArgument, "path is %q; it must not hold a zero byte", path))
	}
	return c.do(func(context *native.Context, _ uintptr) *native.Error { return entry(context, path) })
}
