package serrate

import "serrate/internal/native"

// Dropout describes a mask, which depends on these values and each element's position alone, and not on the device.
// The zero value drops nothing.
type Dropout struct {
	Rate         float64 // The probability of a zero, from 0 to 1.
	Seed, Offset int64   // Give each call that shares a seed an offset of its own.
	// State is two int64 that are added to Seed and Offset when the work runs, as in each replay of a CUDA graph.
	State *Tensor
	// DownscaleInInference multiplies by 1 - Rate in inference, in place of dividing by it in training.
	DownscaleInInference bool
	Inference            bool // Nothing is dropped.
}

func (d *Dropout) mode() int32 {
	if d.DownscaleInInference {
		return native.SERRATE_DROPOUT_DOWNSCALE_IN_INFERENCE
	}
	return native.SERRATE_DROPOUT_UPSCALE_IN_TRAINING
}

func normKind(isRMS bool) int32 {
	if isRMS {
		return native.SERRATE_NORM_RMS
	}
	return native.SERRATE_NORM_LAYER
}

// int32Of refuses a value that the C struct's field would cut short.
func (c *call) int32Of(value int, name string) int32 {
	if int(int32(value)) != value {
		c.fail(failure(ErrInvalidArgument, "%s is %d; it must fit in 32 bits", name, value))
	}
	return int32(value)
}

// NormOptions are the options of [Stream.LayerNorm] and [Stream.RMSNorm], which normalise
// z = Residual + Dropout(x + XBias). The zero value of each field is its default.
//
// The statistics type is float64 for float64 input, and otherwise float32.
type NormOptions struct {
	// Scale, Bias and XBias have the shape of the normalised axes, or are flat. Each has x's type or the statistics type.
	Scale, Bias, XBias *Tensor
	Residual           *Tensor // Of x's shape and type.
	Dropout            Dropout
	// Epsilon is 1e-5 by default, or 1e-6 for RMSNorm. Pass math.SmallestNonzeroFloat64 for an epsilon of zero.
	Epsilon  float64
	NormRank int // How many of the last axes are normalised together; by default, one.

	Out *Tensor // Receives the result, in place of a new tensor. It may be x.
	Sum *Tensor // Receives z. It may be Residual.
	// Mean and Variance receive each row's statistics. They have the statistics type, and the axes before the row.
	Mean, Variance *Tensor
	// OutScale makes the result int8, and receives the float32 scale of each row. It is shaped like Mean.
	OutScale *Tensor
}

// LayerNorm computes (z - mean) / sqrt(variance + epsilon) * scale + bias for each row.
func (s *Stream) LayerNorm(x *Tensor, options *NormOptions) (*Tensor, error) {
	return s.norm(false, x, orZero(options))
}

// RMSNorm is [Stream.LayerNorm] with the mean taken to be zero.
func (s *Stream) RMSNorm(x *Tensor, options *NormOptions) (*Tensor, error) {
	return s.norm(true, x, orZero(options))
}

func (s *Stream) norm(isRMS bool, x *Tensor, o *NormOptions) (*Tensor, error) {
	c, d := s.begin(), &o.Dropout
	defer c.end()
	args := &native.NormArgs{
		X: c.use(x), Scale: c.use(o.Scale), Bias: c.use(o.Bias), Residual: c.use(o.Residual), XBias: c.use(o.XBias),
		Sum: c.use(o.Sum), Mean: c.use(o.Mean), Variance: c.use(o.Variance), OutScale: c.use(o.OutScale),
		Epsilon: o.Epsilon, Kind: normKind(isRMS), NormRank: c.int32Of(o.NormRank, "NormRank"), DropoutRate: d.Rate,
		DropoutSeed: d.Seed, DropoutOffset: d.Offset, DropoutState: c.use(d.State), DropoutMode: d.mode(),
		DropoutInference: flag(d.Inference),
	}
	return prepare(c, native.NormOperation, args).result("out", &args.Out, o.Out)
}

// NormBackwardOptions are the options of [Stream.LayerNormBackward] and [Stream.RMSNormBackward].
type NormBackwardOptions struct {
	Scale    *Tensor // This and the next three are as in the forward call's [NormOptions].
	Dropout  Dropout
	Epsilon  float64
	NormRank int
	GradSum  *Tensor // The gradient that reaches z from its other users.

	Out *Tensor // Receives the gradient of x, in place of a new tensor. It may be gradOut.
	// These receive the other gradients. Without dropout, that of the residual equals that of x.
	GradResidual, GradScale, GradBias, GradXBias *Tensor
}

// LayerNormBackward returns the gradient of x in [Stream.LayerNorm]. z is what was normalised: the forward call's Sum,
// or its x if the two are equal. The parameters' gradients have the same bits on every run.
func (s *Stream) LayerNormBackward(gradOut, z, mean, variance *Tensor, options *NormBackwardOptions) (*Tensor, error) {
	return s.normBackward(false, gradOut, z, mean, variance, orZero(options))
}

// RMSNormBackward is [Stream.LayerNormBackward] for [Stream.RMSNorm].
func (s *Stream) RMSNormBackward(gradOut, z, variance *Tensor, options *NormBackwardOptions) (*Tensor, error) {
	return s.normBackward(true, gradOut, z, nil, variance, orZero(options))
}

func (s *Stream) normBackward(isRMS bool, gradOut, z, mean, variance *Tensor, o *NormBackwardOptions) (*Tensor, error) {
	c, d := s.begin(), &o.Dropout
	defer c.end()
	args := &native.NormBackwardArgs{
		GradOut: c.use(gradOut), X: c.use(z), Mean: c.use(mean), Variance: c.use(variance), Scale: c.use(o.Scale),
		GradSum: c.use(o.GradSum), GradResidual: c.use(o.GradResidual), GradScale: c.use(o.GradScale),
		GradBias: c.use(o.GradBias), GradXBias: c.use(o.GradXBias), Epsilon: o.Epsilon, Kind: normKind(isRMS),
		NormRank: c.int32Of(o.NormRank, "NormRank"), DropoutRate: d.Rate, DropoutSeed: d.Seed, DropoutOffset: d.Offset,
		DropoutState: c.use(d.State), DropoutMode: d.mode(), DropoutInference: flag(d.Inference),
	}
	return prepare(c, native.NormBackwardOperation, args).result("grad_x", &args.GradX, o.Out)
}

// Lookup picks a row of Table, which is [entries, width], for each of IDs, which are int32 or int64.
type Lookup struct {
	IDs, Table *Tensor
}

// EmbeddingNormOptions are the options of [Stream.EmbeddingNorm]. Those that [NormOptions] has mean the same.
type EmbeddingNormOptions struct {
	Scale, Bias                        *Tensor
	Epsilon                            float64
	RMS                                bool // RMSNorm in place of LayerNorm.
	Out, Sum, Mean, Variance, OutScale *Tensor
	Status                             *Tensor // See [StatusSize].
}

// EmbeddingNorm sums one to four look-ups and normalises each sum. The result is [..., width], where the leading axes
// are those to which all the ids broadcast. An id outside its table is a fault.
func (s *Stream) EmbeddingNorm(lookups []Lookup, options *EmbeddingNormOptions) (*Tensor, error) {
	c, o := s.begin(), orZero(options)
	defer c.end()
	var l [4]Lookup
	if copy(l[:], lookups) < len(lookups) {
		return nil, c.fail(failure(ErrInvalidArgument, "there are %d look-ups; the limit is %d", len(lookups), len(l)))
	}
	args := &native.EmbeddingNormArgs{
		Ids0: c.use(l[0].IDs), Table0: c.use(l[0].Table), Ids1: c.use(l[1].IDs), Table1: c.use(l[1].Table),
		Ids2: c.use(l[2].IDs), Table2: c.use(l[2].Table), Ids3: c.use(l[3].IDs), Table3: c.use(l[3].Table),
		Scale: c.use(o.Scale), Bias: c.use(o.Bias), Sum: c.use(o.Sum), Mean: c.use(o.Mean), Variance: c.use(o.Variance),
		OutScale: c.use(o.OutScale), Status: c.use(o.Status), Epsilon: o.Epsilon, Kind: normKind(o.RMS),
	}
	return prepare(c, native.EmbeddingNormOperation, args).result("out", &args.Out, o.Out)
}
