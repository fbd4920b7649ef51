// The passes that are not lists of rules.
#pragma once

#include <map>

#include "graph/analysis/score_bias.hpp"
#include "graph/rewrite/rewriter.hpp"

namespace serrate::graph {

// Folds constants and merges equal nodes, in one sweep over a tidy graph. Returns whether anything changed.
bool fold_and_merge(Graph& graph, PassReport& report);

// Runs attention, and all around it that acts on each token alone, on real tokens only, where no output depends on the
// others or `zero_padding` says that the caller does not read them. Elsewhere it calls pack_keys(), with `before_keys`.
void remove_padding(Graph& graph, bool zero_padding, PassReport& report, std::optional<Graph>* before_keys);

// The attentions that one mask pads.
struct PaddedAttentions {
  Value* mask;
  std::map<const Node*, PaddingMask> attentions;
};

// Leaves out the keys and values of padding, and leaves the graph tidy. Returns for how many attentions it could.
// `before`, if given and empty, gets a copy that has the new graph's weights but all of its keys.
int pack_keys(Graph& graph, const PaddedAttentions& padded, bool checks_ids, std::optional<Graph>* before);

}  // namespace serrate::graph
