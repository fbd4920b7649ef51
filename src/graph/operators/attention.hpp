#pragma once

#include "graph/ir/graph.hpp"

namespace serrate::graph {

namespace operand {
enum Attention { kQuery, kKey, kValue, kAttentionBias, kRelativeBias, kAttentionMask, kAttentionOffsets };
}

// The kernels take no wider head.
inline constexpr int64_t kMaxFusedHeadSize = 256;

// A bound on the magnitude of a padded attention's scores, before any bias is added. Infinite if nothing is known.
double bound_scores(const Node& attention);

}  // namespace serrate::graph
