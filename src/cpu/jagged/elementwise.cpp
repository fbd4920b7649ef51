// Copies between the jagged and the padded form, and sums and products of the two.
#include <cstring>

#include "cpu/jagged/jagged.hpp"
#include "cpu/jagged/row_block.hpp"
#include "cpu/jagged/segments.hpp"

namespace serrate::cpu {
namespace {

// The positions that `rows` has for the segment.
int64_t extent_of(const Rows& rows, const Segment& segment) { return rows.is_padded ? rows.positions : segment.length; }

// How many of the part's rows `rows` has.
int64_t rows_present(const Rows& rows, const Part& part) {
  return std::clamp<int64_t>(extent_of(rows, part.segment) - part.position, 0, part.rows);
}

void fill_padding(const ElementwiseProblem& problem, const Matrix& to, int64_t rows) {
  if (problem.padding_bits == 0) return fill_zeros(to, rows, problem.width);
  if (rows == 0) return;
  const int64_t bytes = size_of(problem.dtype);
  for (int64_t column = 0; column < problem.width; ++column) {
    std::memcpy(to.from(0, column).data, &problem.padding_bits, bytes);
  }
  copy_rows({to.data, to.dtype, 0}, rows - 1, problem.width, to.from(1));
}

void copy(const ElementwiseProblem& problem, const Part& part) {
  const Matrix out = part_rows(problem.out, problem.dtype, part);
  const int64_t rows = rows_present(problem.x, part);
  copy_rows(part_rows(problem.x, problem.dtype, part), rows, problem.width, out);
  fill_padding(problem, out.from(rows), part.rows - rows);
}

// Takes a whole segment, a run of kept or of skipped positions at a time.
void copy_by_mask(const ElementwiseProblem& problem, const Part& part) {
  const Mask& mask = problem.mask;
  const bool pads = problem.out.is_padded;
  const Matrix x = segment_rows(problem.x, problem.dtype, part, 0);
  const Matrix out = segment_rows(problem.out, problem.dtype, part, 0);
  int64_t row = 0;
  for (int64_t position = 0, end = 0; position < mask.positions; position = end) {
    const bool keeps = mask.keeps(part.index, position);
    while (end < mask.positions && mask.keeps(part.index, end) == keeps) ++end;
    const int64_t rows = keeps ? std::min(end - position, part.segment.length - row) : 0;
    copy_rows(x.from(pads ? row : position), rows, problem.width, out.from(pads ? position : row));
    if (pads) fill_padding(problem, out.from(position + rows), end - position - rows);
    row += rows;
  }
  if (!pads) fill_zeros(out.from(row), part.segment.length - row, problem.width);
}

template <class Real>
void combine(const ElementwiseProblem& problem, const Part& part) {
  const Matrix x = part_rows(problem.x, problem.dtype, part);
  const Matrix y = part_rows(problem.y, problem.dtype, part);
  const Matrix out = part_rows(problem.out, problem.dtype, part);
  const int64_t x_rows = rows_present(problem.x, part);
  const int64_t y_rows = rows_present(problem.y, part);
  const int64_t both = std::min(x_rows, y_rows);
  const bool adds = problem.operation == ElementwiseOperation::kAdd;
  for (int64_t index = 0; index < Strip::count(problem.width); ++index) {
    const Strip strip(index, problem.width);
    RowBlock<Real> result(strip.columns);
    RowBlock<Real> other(strip.columns);
    result.for_each(both, [&](int64_t row, int64_t rows) {
      result.load(x.from(row, strip.first), rows);
      problem.y_is_column ? other.load_repeated(y.from(row), rows) : other.load(y.from(row, strip.first), rows);
      adds ? result.add(other) : result.multiply(other);
      result.store(out.from(row, strip.first));
    });
  }
  const int64_t written = adds ? std::max(x_rows, y_rows) : both;
  copy_rows((x_rows > y_rows ? x : y).from(both), written - both, problem.width, out.from(both));
  fill_zeros(out.from(written), part.rows - written, problem.width);
}

}  // namespace

Parts plan_jagged(const Context&, const ElementwiseProblem& problem, Arena& arena) {
  // Under a mask, a row's position depends on all those before it, so a segment stays whole.
  if (problem.mask) return {problem.segments.count, kNoMaxLength, arena};
  return Parts::for_streaming(problem.segments.count, problem.width * size_of(problem.dtype), arena);
}

void jagged(const Launch& launch, const ElementwiseProblem& problem, const Parts& parts) {
  check_offsets(launch, problem.segments);
  if (problem.width == 0) return;
  if (!problem.out.is_padded) {
    zero_unused_rows(launch.context, problem.segments, problem.out, problem.dtype, problem.width);
  }
  auto write = problem.mask ? copy_by_mask : copy;
  if (problem.operation != ElementwiseOperation::kCopy) {
    write = problem.dtype == DType::kFloat64 ? combine<double> : combine<float>;
  }
  const auto extent = [&](const Segment& segment) { return extent_of(problem.out, segment); };
  parts.run(launch.context, problem.segments, extent, 1, [&](const Part& part) { write(problem, part); });
}

}  // namespace serrate::cpu
