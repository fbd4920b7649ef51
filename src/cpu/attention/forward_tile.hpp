// One thread's share of attention: a few queries of one sequence against all the keys that they see.
#pragma once

#include "core/problems/attention.hpp"
#include "cpu/attention/score_steps.hpp"

namespace serrate::cpu {

// The heads share one key head, and heads * queries is at most kTileQueries.
struct AttentionTile {
  Sequence sequence;
  int64_t batch = 0;
  int64_t block_start = 0;  // Of the sequence in the block bias.
  int32_t first_query = 0;
  int32_t queries = 0;
  int32_t first_head = 0;
  int32_t heads = 0;
};

// The rows of one head from `row` on, which includes the sequence's first row.
inline Matrix head_matrix(const HeadRows& rows, DType dtype, int64_t batch, int64_t row, int64_t head) {
  return Matrix(rows.data, dtype, rows.row_stride).shifted(rows.offset(batch, row, head));
}

int64_t attention_scratch_floats(const AttentionProblem& problem);

// Writes the tile's rows of `out` and `lse`.
void attend(const AttentionProblem& problem, const AttentionTile& tile, float* scratch);

}  // namespace serrate::cpu
