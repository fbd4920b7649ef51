#pragma once

#include "graph/operators/layer.hpp"

namespace serrate::graph {

struct View;

namespace operand {
enum Linear { kLinearX, kLinearWeight, kLinearBias, kLinearScales };
}

// Multiplies the call's first operand by `weight` [out, in], or by the step's own if it has one.
void launch_product(const Call& call, const View& weight, const View& given_bias);

}  // namespace serrate::graph
