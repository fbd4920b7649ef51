// Builds the packed twins of padded values. A twin is [tokens, the other axes in their order].
#pragma once

#include <map>
#include <memory_resource>

#include "graph/analysis/token_axes.hpp"
#include "graph/rewrite/pattern.hpp"

namespace serrate::graph {

// The name of the nodes that packing adds.
inline constexpr const char* kPackingName = "remove_padding";

// [batch, 1], true for the rows of a mask that a proof covers: those with the token that it `needs` and, if it took
// `zero_or_one`, with no other value. Absent if that is every row.
enum class Needs { kNothing, kAnyToken, kFirstToken };
Pattern covered_rows(Value* mask, Needs needs, bool zero_or_one);
// [batch, length], false only after the last token of a covered row.
Pattern up_to_last_token(Value* mask, const Pattern& covered);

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
  // The inverse of packing, with zeros for the tokens that were not kept.
  Value* unpack(Value* packed, const Value& padded, TokenAxes axes);
  // Of packed [tokens, ...], the row of the first token of each of `count` sequences.
  Value* first_tokens(Value* packed, const Dim& count);

 private:
  Value* pack(Value* value, TokenAxes axes);
  Value* checked(Value* ids, const Value& table);
  Value* starts(const Dim& count);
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
