// A Hugging Face model's folder. The recipe makes the graph if it knows the family; else the folder's ONNX file is
// read.
#pragma once

#include "graph/import/imported.hpp"

namespace serrate::graph::huggingface {

Imported import_padded(const std::string& folder);

// A network that takes packed tokens, and what its caller must know to feed it.
struct PackedNetwork {
  // Optimised. Its inputs are among those of packed_graph() and take_packed(). Its outputs are last_hidden_state
  // [tokens, width], logits [batch, labels], or both.
  Graph graph;
  bool pads_inside = false;  // Some of its work grows with the longest sequence.

  std::optional<int32_t> uncounted_id;  // position_ids start after this id, and do not count its tokens.
  std::optional<int32_t> padding_id;    // A head's last token is the last that is not this.
  int64_t trained_tokens = 0;           // The longest sequence that it is meant for; 0 if it does not say.
  bool has_position_table = false;      // Then it can take no longer one.
  bool is_language_model = false;       // A causal one, whose last token has seen all the others.
  bool may_pass_float16 = false;
  std::vector<std::string> labels;
};

PackedNetwork import_packed(const std::string& folder);

}  // namespace serrate::graph::huggingface
