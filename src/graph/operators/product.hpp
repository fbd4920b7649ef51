// Launches a layer's product, and with it the steps around it that the device can take in.
#pragma once

#include "graph/executor/steps.hpp"

namespace serrate::graph {

// Multiplies the call's first operand by `weight` [out, in], or by the step's own if it has one.
void launch_product(const Call& call, const View& weight, const View& given_bias,
                    Activation activation = Activation::kNone);

// The rest is for linear and gated_linear. The first returns false, and does nothing, if the device has no fused form.
bool try_fused_product(const Call& call);
void launch_linear(const Call& call, Activation activation);

// Whether a product should leave its work to the next step, which alone reads it.
bool leaves_work_to(const Program& program, const Call& call, const Step& norm);
// For such a norm.
void launch_product_and_norm(const Call& call);

struct Columns {
  int32_t first, end;
};

// Where a call's first operand lies in the waiting product's rows, if it is heads of them and has the result's type.
std::optional<Columns> heads_in_last_product(const Call& call);
// Each has that product do the call's work in place. Nothing else may read those columns.
bool try_rotating_product(const Call& call, Columns columns);
bool try_normalizing_product(const Program& program, const Call& call, Columns columns);

}  // namespace serrate::graph
