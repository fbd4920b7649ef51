// A mask of the lowest finite number swallows every score of a query that sees no key, so its graph weighs all keys
// alike. The kernel reads only those within the window, and these rows are put right after it.
#pragma once

#include "graph/executor/steps.hpp"
#include "serrate/attention.h"

namespace serrate::graph {

// Launches the attention of `args`, which is the call's, and gives each such query the mean of its sequence's values.
void attend_or_average(const Call& call, serrate_attention_args args);

}  // namespace serrate::graph
