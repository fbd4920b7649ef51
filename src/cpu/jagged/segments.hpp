// What the jagged operations do alike before their own work.
#pragma once

#include "core/context.hpp"
#include "core/problems/jagged.hpp"
#include "cpu/gemm/matrix.hpp"
#include "cpu/jagged/parts.hpp"

namespace serrate::cpu {

// Reports the first bad offset.
void check_offsets(const Launch& launch, const Segments& segments, int64_t kind = kBadOffset);

// Writes where each segment's block starts, or reports the first that does not fit. Returns where the last one ends.
int64_t locate_blocks(const Launch& launch, const Segments& segments, const Blocks& blocks, int64_t* starts);

// Zeros the rows of a jagged output that belong to no segment, and those that max_length cuts.
void zero_unused_rows(const Context& context, const Segments& segments, const Rows& out, DType dtype, int64_t width);

// The rows of the part's segment from `position` on, in the jagged or the padded form.
inline Matrix segment_rows(const Rows& rows, DType dtype, const Part& part, int64_t position) {
  return Matrix(rows.data, dtype, rows.row_stride).shifted(rows.offset(part.index, part.segment.first, position));
}

inline Matrix part_rows(const Rows& rows, DType dtype, const Part& part) {
  return segment_rows(rows, dtype, part, part.position);
}

// The segment's row of a tensor that has one for each.
inline Matrix summary_row(const Rows& rows, DType dtype, const Part& part) {
  return Matrix(rows.data, dtype, rows.row_stride).from(part.index);
}

}  // namespace serrate::cpu
