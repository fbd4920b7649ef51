// What the bias of a padded attention node means, proved case by case: the key stands before, at or after the query,
// and each of the two is a real token or padding.
#pragma once

#include "graph/ir/graph.hpp"

namespace serrate::graph {

// A bias this far below another hides its key: exp() of the difference is 0 unless the scores differ by thousands.
// The mildest in use is -10,000.
inline constexpr double kHidingGap = 9000;

bool has_zero_bias(const Node& attention);

// The bias is 0 up to the query, and hides each key after it.
bool has_causal_bias(const Node& attention);

// The bias is 0 where `mask` [batch, keys] is not 0, and `padding_bias` where it is.
struct KeyMask {
  Value* mask;
  double padding_bias;
};
std::optional<KeyMask> find_key_mask(const Node& attention);

// No real query sees a key at which `mask` [batch, length] is 0.
struct PaddingMask {
  // What else the biases do to real queries and real keys.
  enum class Rest { kNothing, kCausal, kOther };
  Value* mask;
  Rest rest;
  bool must_be_zero_or_one;
};
std::optional<PaddingMask> find_padding_mask(const Node& attention);

}  // namespace serrate::graph
