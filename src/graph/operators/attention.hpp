#pragma once

#include "graph/ir/graph.hpp"

namespace serrate::graph {

namespace operand {
enum Attention {
  kQuery,
  kKey,
  kValue,
  kAttentionBias,
  kRelativeBias,
  kAttentionMask,
  kAttentionOffsets,
  kAlibiSlopes,
  kFallbackBias,
  kPositionKeys,
  kPositionQueries,
  kPositionIndices
};
}

// The kernels take no wider head.
inline constexpr int64_t kMaxFusedHeadSize = 256;

bool has_window(const Node& attention);
// Whether it has a window or a term that goes by the distance between query and key.
bool goes_by_distance(const Node& attention);

// A bound on the magnitude of a padded attention's scores, before any bias is added. Infinite if nothing is known.
double bound_scores(const Node& attention);

}  // namespace serrate::graph
