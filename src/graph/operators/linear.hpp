#pragma once

#include "core/math/activation.hpp"
#include "graph/operators/layer.hpp"

namespace serrate::graph {

struct View;

namespace operand {
enum Linear { kLinearX, kLinearWeight, kLinearBias, kLinearScales };
}

// Multiplies the call's first operand by `weight` [out, in], or by the step's own if it has one.
void launch_product(const Call& call, const View& weight, const View& given_bias,
                    Activation activation = Activation::kNone);
// The same with a linear layer's operands.
void launch_linear(const Call& call, Activation activation);

}  // namespace serrate::graph
