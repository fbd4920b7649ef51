// What the bias of a padded attention node means, proved case by case: the key stands before, at or after the query,
// and each of the two is a real token or padding.
#pragma once

#include <functional>

#include "graph/operators/attention.hpp"

namespace serrate::graph {

// The least by which exporters lower a hidden key's score. The mildest mask in use is -10,000.
inline constexpr double kLeastMaskGap = 9000;
// A bias of this size swallows whatever is added to it.
inline constexpr double kBeyondAnyScore = 1e30;

// Whether a bias that is `gap` below another key's leaves its key no weight, whatever the scores are. Unless it is near
// float32's limit, that takes a bound on the scores, which `greatest_score` gives.
bool outweighs_scores(double gap, const std::function<double()>& greatest_score);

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
  // What else the `bias` operand and the causal option do to real queries and real keys.
  enum class Rest { kNothing, kCausal, kOther };
  // The real keys that every query is proved to see, padded ones too. A query that sees one sees no padding.
  enum class Sight { kUnknown, kEarlierTokens, kEveryToken };
  Value* mask;
  Rest rest;
  Sight sight;
  bool must_be_zero_or_one;
  bool rest_holds_for_padding = false;  // For padded queries too.
  bool is_never_seen = false;           // The bias of padding is -inf, so even a query with no real key sees none.
};
// With `trusts_masks`, a gap of kLeastMaskGap hides a key without proof.
std::optional<PaddingMask> find_padding_mask(const Node& attention, bool trusts_masks);

}  // namespace serrate::graph
