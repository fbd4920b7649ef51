// Builds the packed twins of padded values. A twin is [tokens, the other axes in their order].
#pragma once

#include <map>

#include "graph/analysis/token_axes.hpp"

namespace serrate::graph {

// The name of the nodes that packing adds.
inline constexpr const char* kPackingName = "remove_padding";

class Packer {
 public:
  // `mask` is [batch, length]; the tokens where it is not 0 are kept.
  Packer(Graph& graph, Value* mask, bool must_be_zero_or_one);

  // Computed from the operands' twins where that can be done, so that ids are packed rather than embeddings.
  // A value that is the same for all tokens gets one row.
  Value* twin(Value* value, TokenAxes axes, int depth = 0);
  // Adds the twin of a node that acts on each token alone, or of an attention that ignores padding.
  Node* add_twin(const Node& node, TokenAxes axes, int depth = 0);
  // The inverse of packing, with zeros for the tokens that were not kept.
  Value* unpack(Value* packed, const Value& padded, TokenAxes axes);
  // Of packed [tokens, ...], the row of each sequence's first token.
  Value* first_tokens(Value* packed);

 private:
  Value* pack(Value* value, TokenAxes axes);
  Attributes packed_attributes(const Node& node, TokenAxes axes, const OperandAxes& operands) const;

  Graph& graph_;
  Tokens tokens_;
  Dim count_;
  Value* mask_;
  Value* offsets_;
  std::map<std::tuple<const Value*, int, int>, Value*> twins_;
};

}  // namespace serrate::graph
