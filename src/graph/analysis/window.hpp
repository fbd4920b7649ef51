// Proves that the bias of a padded attention hides every key beyond some distance, and is one number for each nearer
// key.
#pragma once

#include "graph/rewrite/pattern.hpp"

namespace serrate::graph {

struct Window {
  int64_t left_span = 0, right_span = 0;  // As serrate_attention() takes them.
  Pattern key_bias{};                     // [batch or 1, heads or 1, 1, keys or 1], or absent.
  // All hidden keys had one finite bias, which swallows their scores. So a query that saw none weighed them all alike.
  bool averages_keyless = false;
};

// With `trusts_masks`, a mask holds only 0 and 1, and a gap of kLeastMaskGap hides a key without proof.
std::optional<Window> find_window(const Node& attention, bool trusts_masks);

}  // namespace serrate::graph
