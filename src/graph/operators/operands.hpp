// The operands of the layers that a product can take in.
#pragma once

#include "graph/operators/layer.hpp"

namespace serrate::graph::operand {

enum Linear { kLinearX, kLinearWeight, kLinearBias, kLinearScales };
enum Norm { kNormX, kNormScale, kNormBias, kNormResidual };
enum Rotary { kRotaryX, kCosines, kSines };

}  // namespace serrate::graph::operand
