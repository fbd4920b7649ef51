// Concatenating and splitting: each side's rows move to or from their place in the joined tensor.
#include "cpu/device.hpp"
#include "cpu/jagged/jagged.hpp"
#include "cpu/jagged/segments.hpp"

namespace serrate::cpu {

Parts plan_jagged(const Context&, const JoinProblem& problem, Arena& arena) {
  return Parts::for_streaming(problem.pairs.count, problem.width * size_of(problem.dtype), arena);
}

void jagged(const Launch& launch, const JoinProblem& problem, const Parts& parts) {
  const SegmentPairs& pairs = problem.pairs;
  const auto start = [&](int64_t index) { return pairs.x.offsets[index] + pairs.y.offsets[index]; };
  for (int64_t index = 0; index <= pairs.count; ++index) {
    if (const Fault fault = pairs.check_offset(index)) report_fault(launch, fault);
    if (!problem.splits) problem.joined_offsets.set(index, start(index));
  }
  if (problem.width == 0) return;
  if (!problem.splits) {
    const Segments written{problem.joined_offsets.array(), pairs.count, pairs.joined_rows};
    zero_unused_rows(launch.context, written, problem.joined, problem.dtype, problem.width);
  }
  const Matrix joined(problem.joined.data, problem.dtype, problem.joined.row_stride);
  for (const bool is_y : {false, true}) {
    const Segments& segments = is_y ? pairs.y : pairs.x;
    const Rows& side = is_y ? problem.y : problem.x;
    if (problem.splits) zero_unused_rows(launch.context, segments, side, problem.dtype, problem.width);
    parts.run(launch.context, segments, kAllRows, 1, [&](const Part& part) {
      const Matrix own = part_rows(side, problem.dtype, part);
      const Matrix other = joined.from(start(part.index) + (is_y ? pairs.x[part.index].length : 0) + part.position);
      copy_rows(problem.splits ? other : own, part.rows, problem.width, problem.splits ? own : other);
    });
  }
}

}  // namespace serrate::cpu
