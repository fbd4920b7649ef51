#pragma once

#include "graph/ir/graph.hpp"

namespace serrate::graph {

// Some operators take only each sequence's count of tokens, and so the mask `place < count`. If `prefix` is that, with
// the sums of another mask's rows as the counts, this gives the other mask, and else null.
Value* counted_mask(const Value& prefix);

}  // namespace serrate::graph
