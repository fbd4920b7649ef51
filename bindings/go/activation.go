package serrate

import "serrate/internal/native"

// Activation is a function that is applied to each element of a product, after its bias.
type Activation int32

// The activations.
const (
	NoActivation Activation = native.SERRATE_ACTIVATION_NONE
	ReLU         Activation = native.SERRATE_ACTIVATION_RELU
	SiLU         Activation = native.SERRATE_ACTIVATION_SILU
	GELU         Activation = native.SERRATE_ACTIVATION_GELU      // The exact form, with erf.
	GELUTanh     Activation = native.SERRATE_ACTIVATION_GELU_TANH // The form with tanh.
)
