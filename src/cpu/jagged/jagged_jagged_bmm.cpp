// X^T Y for each segment. The parts of a long segment leave their products in slots, which are then added in order.
#include "cpu/gemm/matmul.hpp"
#include "cpu/jagged/jagged.hpp"
#include "cpu/jagged/row_block.hpp"
#include "cpu/jagged/segments.hpp"

namespace serrate::cpu {
namespace {

// With no segment there is no output to bound m * n.
int64_t slot_bytes(const JaggedJaggedProblem& problem) {
  return problem.segments.count == 0 ? 0 : problem.m * problem.n * size_of(sum_type(problem.dtype));
}

Matrix slot_of(const JaggedJaggedProblem& problem, const SummingPlan& plan, const Segment& segment, int64_t position) {
  return {plan.slots + plan.parts.slot(segment, position) * slot_bytes(problem), sum_type(problem.dtype), problem.n};
}

template <class Real>
void add_slots(const JaggedJaggedProblem& problem, const SummingPlan& plan, const Part& part) {
  const Strip strip(part.strip, problem.n);
  RowBlock<Real> sums(strip.columns);
  RowBlock<Real> share(strip.columns);
  sums.for_each(problem.m, [&](int64_t row, int64_t rows) {
    sums.clear(rows);
    for (int64_t position = 0; position < part.segment.used; position += plan.parts.rows_each()) {
      share.load(slot_of(problem, plan, part.segment, position).from(row, strip.first), rows);
      sums.add(share);
    }
    sums.store(segment_rows(problem.out, problem.dtype, part, row).from(0, strip.first));
  });
}

}  // namespace

SummingPlan plan_jagged(const Context& context, const JaggedJaggedProblem& problem, Arena& arena) {
  const Parts parts = Parts::for_summing(problem.segments, slot_bytes(problem), arena);
  return {parts, arena.take<char>(parts.slots(problem.segments) * slot_bytes(problem)),
          plan_matmul(context, problem.m, problem.n, problem.segments.rows, arena)};
}

void jagged(const Launch& launch, const JaggedJaggedProblem& problem, const SummingPlan& plan) {
  check_offsets(launch, problem.segments);
  const int64_t across = Strip::count(problem.n);
  const int64_t down = ceil_div(problem.m, kMatmulBlockRows);
  const bool has_slots =
      plan.parts.run(launch.context, problem.segments, kUsedRows, across * down, [&](const Part& part) {
        const Matmul product{.rows = problem.m,
                             .columns = problem.n,
                             .depth = part.rows,
                             .left = part_rows(problem.x, problem.dtype, part).transposed(),
                             .right = part_rows(problem.y, problem.dtype, part),
                             .out = part.is_whole ? segment_rows(problem.out, problem.dtype, part, 0)
                                                  : slot_of(problem, plan, part.segment, part.position)};
        const Strip strip(part.strip % across, problem.n);
        matmul(product.part(part.strip / across * kMatmulBlockRows, kMatmulBlockRows, strip.first, strip.columns),
               plan.scratch[part.thread]);
      });
  if (!has_slots) return;
  const auto add = problem.dtype == DType::kFloat64 ? add_slots<double> : add_slots<float>;
  plan.parts.run(launch.context, problem.segments, kUsedRows, across, [&](const Part& part) {
    if (part.leads_others()) add(problem, plan, part);
  });
}

}  // namespace serrate::cpu
