// Proves that an operator acts on each token alone, and follows the axes that count tokens through it.
#pragma once

#include "graph/ir/graph.hpp"

namespace serrate::graph {

// Where a value counts sequences, and where tokens within one. One axis is both if it is [batch * length]. An axis is
// negative if the value is broadcast along it for lack of rank.
struct TokenAxes {
  int batch = 0;
  int length = 1;

  bool operator==(const TokenAxes&) const = default;
  bool is_merged() const { return batch == length; }
  bool has(int64_t axis) const { return axis == batch || axis == length; }
};

// For each operand its token axes, or nothing if it is a parameter that all tokens share.
using OperandAxes = std::vector<std::optional<TokenAxes>>;

struct Tokens {
  Dim batch, length;

  // Whether the value has a part for every token on these axes.
  bool fill(const Value& value, TokenAxes axes) const;
  // All such axes, the leading ones first.
  std::vector<TokenAxes> fitting_axes(const Value& value) const;
  // Nothing unless each token's part of the output, on `axes`, comes from that token's part of the operands alone.
  // Attention counts as such: the caller must prove that it ignores padding.
  std::optional<OperandAxes> operand_axes(const Node& node, TokenAxes axes) const;
  // Whether two values, both [batch, length, ...], are computed token by token from a common one.
  bool have_common_source(const Value& a, const Value& b) const;
};

}  // namespace serrate::graph
