// The passes that are not lists of rules.
#pragma once

#include <map>

#include "graph/analysis/score_bias.hpp"
#include "graph/rewrite/rewriter.hpp"

namespace serrate::graph {

// Folds constants and merges equal nodes, in one sweep over a tidy graph. Returns whether anything changed.
bool fold_and_merge(Graph& graph, PassReport& report);

// Moves each broadcast after the arithmetic and the reductions that read it. Leaves the graph tidy.
void sink_expands(Graph& graph);
// What a value is a broadcast of, or else the value.
Value* unexpanded(Value* value);

struct PaddingOptions {
  bool zero_padding = false;  // The caller reads no padded position.
  bool right_padded = false;  // Each row of the mask input is ones and then zeros.
};

// Runs attention, and all around it that acts on each token alone, on real tokens only, where no output depends on the
// others. Elsewhere it calls pack_keys(). If it changes the graph, `before`, if given, gets a copy with the same
// weights that can be packed anew.
void remove_padding(Graph& graph, const PaddingOptions& options, PassReport& report, std::optional<Graph>* before);

// Makes each look-up of one token for each sequence stop at the sequence's last real token, for a mask that is padded
// on the right. Leaves the graph tidy.
void read_real_tokens(Graph& graph, Value* mask);

// Moves a gather that has the attribute "pools" before the token-wise nodes that only it needs. "after_fill" says that
// its table is one row joined to the tokens' own. Leaves the graph tidy.
void pick_rows_early(Graph& graph);

// The attentions that one mask pads.
struct PaddedAttentions {
  Value* mask;
  std::map<const Node*, PaddingMask> attentions;
};

// Leaves out the keys and values of padding, and leaves the graph tidy. Returns for how many attentions it could.
// `before`, if given and empty, gets a copy that has the new graph's weights but all of its keys.
int pack_keys(Graph& graph, const PaddedAttentions& padded, bool checks_ids, std::optional<Graph>* before);

}  // namespace serrate::graph
