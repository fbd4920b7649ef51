// The passes that are not lists of rules.
#pragma once

#include "graph/rewrite/rewriter.hpp"

namespace serrate::graph {

// Folds constants and merges equal nodes, in one sweep over a tidy graph. Returns whether anything changed.
bool fold_and_merge(Graph& graph, PassReport& report);

// Runs attention, and all around it that acts on each token alone, on real tokens only.
void remove_padding(Graph& graph, PassReport& report);

}  // namespace serrate::graph
