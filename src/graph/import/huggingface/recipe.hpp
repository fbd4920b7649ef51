// The one recipe, which makes the graph of any Architecture.
#pragma once

#include "graph/import/huggingface/architecture.hpp"
#include "graph/import/huggingface/safetensors.hpp"
#include "graph/ir/graph.hpp"

namespace serrate::graph::huggingface {

struct Task {
  enum class Labelled { kNothing, kSequences, kTokens };
  Labelled labelled = Labelled::kNothing;
  int64_t labels = 0;
  std::optional<int32_t> padding_id;  // A decoder's head reads the last token that is not this.
};

// As transformers exports it: from input_ids, attention_mask and perhaps token_type_ids, all int64 [batch, length], to
// logits if there are labels, or else to last_hidden_state.
Graph padded_graph(const Architecture& architecture, const Task& task, const Safetensors& weights);

// It takes int32 input_ids, position_ids and token_type_ids [tokens], offsets [batch + 1], and the rows of the
// first_tokens and last_tokens [batch] that a head reads. It gives last_hidden_state, and logits if there are labels.
Graph packed_graph(const Architecture& architecture, const Task& task, const Safetensors& weights);

}  // namespace serrate::graph::huggingface
