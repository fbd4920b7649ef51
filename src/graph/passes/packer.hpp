// Builds the packed twins of padded values. A twin is [tokens, the other axes in their order].
#pragma once

#include <map>
#include <memory_resource>

#include "graph/passes/token_read.hpp"

namespace serrate::graph {

// The name of the nodes that packing adds.
inline constexpr const char* kPackingName = "remove_padding";

// The table whose rows an operand chooses, or null if it holds no ids.
const Value* table_of_ids(const Node& node, size_t operand);

// By id, so it is good until the graph is tidied.
class ValueSet {
 public:
  bool contains(const Value* value) const { return value->id < std::ssize(members_) && members_[value->id]; }
  void insert(const Value* value) {
    if (value->id >= std::ssize(members_)) members_.resize(value->id + 1);
    members_[value->id] = true;
  }

 private:
  std::vector<bool> members_;
};

class Packer {
 public:
  struct Options {
    bool must_be_zero_or_one = false;
    bool checks_ids = false;              // A bad id is a fault in the rows that are dropped too.
    const ValueSet* hoistable = nullptr;  // If given, packing moves before these values alone.
  };
  // `mask` is [batch, length]; the tokens where it is not 0 are kept.
  Packer(Graph& graph, Value* mask, const Options& options);

  // Computed from the operands' twins where that can be done, so that ids are packed rather than embeddings.
  // A value that is the same for all tokens gets one row.
  Value* twin(Value* value, TokenAxes axes, int depth = 0);
  // Adds the twin of a node that acts on each token alone, or of an attention that ignores padding.
  Node* add_twin(const Node& node, TokenAxes axes, int depth = 0);
  // Gives a padded attention packed keys and values.
  void pack_keys(Node& attention);
  // A value with one element for each token, in which the kept ones have moved to the start of their row.
  Value* to_row_starts(Value* value, TokenAxes axes);
  // Any bias of an attention, with the kept queries and keys moved so.
  Value* bias_at_row_starts(Value* bias);
  // The inverse of packing, with zeros for the tokens that were not kept.
  Value* unpack(Value* packed, const Value& padded, TokenAxes axes);

  // In these two, `fill` is what the first operand holds at each token that is not kept.
  // The result of a look-up. It needs no fill if the tokens that it reads are kept. One that `is_at_start` reads
  // each sequence's first kept token, or the fill, even in a batch of no length.
  Value* look_up(const TokenRead& read, std::optional<double> fill, bool is_at_start = false);
  // The result of a maximum along the length, or of a sum or a mean if the fill is 0.
  Value* reduce(const Node& node, TokenAxes axes, double fill);
  // The result of weights [batch, 1, length] @ x [batch, length, width], whose weights are 0 at those tokens.
  Value* weighted_sum(const Node& node);

 private:
  Value* pack(Value* value, TokenAxes axes);
  Value* checked(Value* ids, const Value& table);
  Pattern offset_column(int first) const;
  Pattern pool(const Pattern& rows, int64_t reduction) const;
  Attributes packed_attributes(const Node& node, TokenAxes axes, const OperandAxes& operands) const;

  Graph& graph_;
  Options options_;
  Tokens tokens_;
  Dim count_;
  Value* mask_;
  Value* offsets_;
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::map<std::tuple<const Value*, int, int>, Value*> twins_{&memory_};
};

}  // namespace serrate::graph
