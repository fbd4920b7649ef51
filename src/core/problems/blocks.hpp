// The small steps of the fused blocks that are no operation of their own.
#pragma once

#include "core/problems/attention.hpp"
#include "core/strided_rows.hpp"

namespace serrate {

inline constexpr int64_t kFusedAttentionTag = tag("fus_attn");

// values *= gates. Both are in the workspace, whose arrays are aligned and padded to whole vectors.
struct GateProblem {
  DType dtype = DType::kNone;
  int64_t count = 0;
  void* values = nullptr;
  const void* gates = nullptr;
};

// Writes zeros to the rows of `out` that belong to no sequence.
struct ZeroPaddingProblem {
  AttentionSide side;
  int64_t batch = 0;
  int64_t rows = 0;
  int64_t width = 0;
  StridedRows out;

  // It reads no further than the offsets and lengths, whatever they hold.
  SERRATE_HOST_DEVICE bool is_padding(int64_t row) const {
    if (!side.offsets) return side.lengths && row % side.rows >= side.lengths[row / side.rows];
    if (row < side.offsets[0] || row >= side.offsets[batch]) return true;
    if (!side.lengths) return false;
    int64_t sequence = 0;
    for (int64_t end = batch; end - sequence > 1;) {
      const int64_t middle = (sequence + end) / 2;
      (side.offsets[middle] <= row ? sequence : end) = middle;
    }
    return row - side.offsets[sequence] >= side.lengths[sequence];
  }
};

}  // namespace serrate
