// HSTU's checks. They give attention's own problems, so its plans and back ends take it from there.
#pragma once

#include "ops/attention/backward.hpp"
#include "serrate/hstu.h"

namespace serrate {

AttentionProblem check_hstu(Operands& operands, const serrate_hstu_attention_args& args);
AttentionBackwardProblem check_hstu_backward(Operands& operands, const serrate_hstu_attention_backward_args& args);
Outputs outputs_of(const serrate_hstu_attention_args& args);
Outputs outputs_of(const serrate_hstu_attention_backward_args& args);

}  // namespace serrate
