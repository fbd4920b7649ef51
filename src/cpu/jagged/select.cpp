// Selecting and slicing segments, and its gradient.
#include <utility>

#include "cpu/device.hpp"
#include "cpu/jagged/jagged.hpp"
#include "cpu/jagged/row_block.hpp"
#include "cpu/jagged/segments.hpp"

namespace serrate::cpu {
namespace {

constexpr int32_t kNoEntry = -1;

struct Entry {
  Fault fault;
  int64_t index = 0;
  Segment taken;
};

Entry read_entry(const Selection& selection, int64_t number) {
  Entry entry;
  entry.fault = selection.read(number, entry.index, entry.taken);
  return entry;
}

void write_offsets(const Launch& launch, const SelectProblem& problem) {
  int64_t total = 0;
  problem.out_offsets.set(0, 0);
  for (int64_t number = 0; number < problem.selection.count; ++number) {
    const Entry entry = read_entry(problem.selection, number);
    if (entry.fault) report_fault(launch, entry.fault);
    if (entry.taken.used > problem.out_offsets.largest() - total) {
      report_fault(launch, {kTotalTooLarge, 0, number + 1, 0});
    }
    total += entry.taken.used;
    if (problem.has_out && total > problem.capacity) report_fault(launch, {kCapacityTooSmall, 0, number, total});
    problem.out_offsets.set(number + 1, total);
  }
}

void link_entries(const Launch& launch, const Selection& selection, const SelectBackwardPlan& plan) {
  for (int64_t number = 0; number < selection.count; ++number) {
    if (const Fault fault = read_entry(selection, number).fault) report_fault(launch, fault);
  }
  std::fill_n(plan.first_entries, selection.segments.count, kNoEntry);
  for (auto number = static_cast<int32_t>(selection.count - 1); number >= 0; --number) {
    plan.next_entries[number] = std::exchange(plan.first_entries[read_entry(selection, number).index], number);
  }
}

// Each block of the gradient sums its entries in their order, and is rounded once.
template <class Real>
void add_entries(const SelectBackwardProblem& problem, const SelectBackwardPlan& plan, const Part& part) {
  const Strip strip(part.strip, problem.width);
  const Matrix grad_out =
      Matrix(problem.grad_out.data, problem.dtype, problem.grad_out.row_stride).from(0, strip.first);
  RowBlock<Real> sums(strip.columns);
  RowBlock<Real> share(strip.columns);
  sums.for_each(part.rows, [&](int64_t row, int64_t rows) {
    const int64_t block_first = part.segment.first + part.position + row;
    sums.clear(rows);
    for (int32_t number = plan.first_entries[part.index]; number != kNoEntry; number = plan.next_entries[number]) {
      const Segment taken = read_entry(problem.selection, number).taken;
      const Segment given = problem.out_segments[number];
      const int64_t first = std::max(taken.first, block_first);
      const int64_t end = std::min(taken.first + std::min(taken.length, given.length), block_first + rows);
      if (first >= end) continue;
      share.load(grad_out.from(given.first + first - taken.first), end - first);
      sums.add(share, first - block_first);
    }
    sums.store(part_rows(problem.grad_values, problem.dtype, part).from(row, strip.first));
  });
}

}  // namespace

Parts plan_jagged(const Context&, const SelectProblem& problem, Arena& arena) {
  if (!problem.has_out) return {};
  return Parts::for_streaming(problem.selection.count, problem.width * size_of(problem.dtype), arena);
}

void jagged(const Launch& launch, const SelectProblem& problem, const Parts& parts) {
  check_offsets(launch, problem.selection.segments);
  write_offsets(launch, problem);
  if (!problem.has_out || problem.width == 0) return;
  const Segments segments{problem.out_offsets.array(), problem.selection.count, problem.capacity};
  zero_unused_rows(launch.context, segments, problem.out, problem.dtype, problem.width);
  const Matrix values(problem.values.data, problem.dtype, problem.values.row_stride);
  parts.run(launch.context, segments, kAllRows, 1, [&](const Part& part) {
    copy_rows(values.from(read_entry(problem.selection, part.index).taken.first + part.position), part.rows,
              problem.width, part_rows(problem.out, problem.dtype, part));
  });
}

SelectBackwardPlan plan_jagged(const Context&, const SelectBackwardProblem& problem, Arena& arena) {
  const int64_t segments = problem.selection.segments.count;
  return {Parts::for_streaming(segments, std::min(problem.width, kStripColumns) * size_of(problem.dtype), arena),
          arena.take<int32_t>(segments), arena.take<int32_t>(problem.selection.count)};
}

void jagged(const Launch& launch, const SelectBackwardProblem& problem, const SelectBackwardPlan& plan) {
  const Segments& segments = problem.selection.segments;
  check_offsets(launch, segments);
  check_offsets(launch, problem.out_segments, kBadOutOffset);
  link_entries(launch, problem.selection, plan);
  if (segments.rows == 0) return;  // Then nothing bounds the count of strips.
  zero_unused_rows(launch.context, segments, problem.grad_values, problem.dtype, problem.width);
  const auto add = problem.dtype == DType::kFloat64 ? add_entries<double> : add_entries<float>;
  plan.parts.run(launch.context, segments, kAllRows, Strip::count(problem.width),
                 [&](const Part& part) { add(problem, plan, part); });
}

}  // namespace serrate::cpu
