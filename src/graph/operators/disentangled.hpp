// DeBERTa's attention. Its relative terms take memory for each token and row of a table, and none for a pair of tokens.
#pragma once

#include "graph/executor/steps.hpp"
#include "serrate/attention.h"

namespace serrate::graph {

// Launches the attention of `args`, which is the call's, with the terms of the call's tables of positions.
void attend_disentangled(const Call& call, const serrate_attention_args& args);

}  // namespace serrate::graph
