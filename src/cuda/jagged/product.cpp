#include "cuda/jagged/product.hpp"

#include <initializer_list>

#include "cuda/jagged/jagged.hpp"

namespace serrate::cuda {
namespace {

constexpr int64_t kMostPartialBytes = 30'000'000;

Product product_of(const JaggedJaggedProblem& problem) {
  return {problem.dtype,
          problem.segments,
          problem.m,
          problem.n,
          kSegmentLength,
          {problem.x, false, true},
          {problem.y, false, true},
          {problem.out},
          {}};
}

Matrices square(const Blocks& blocks, bool sums_down = false) { return {{blocks.data}, true, sums_down}; }

bool has_no_output(const Product& product) {
  const bool writes_rows = product.m == kSegmentLength && product.n != kSegmentLength;
  return product.m == 0 || product.n == 0 || (writes_rows && product.segments.rows == 0);
}

void multiply(const Launch& launch, const Product& product, const Partials& partials = {}) {
  if (has_no_output(product)) return launch_offsets_check(launch, product.segments);
  const bool on_hopper = launch.context.is_hopper() && suits_hopper(product);
  Schedule schedule = schedule_product(product, on_hopper ? hopper_shape(product) : kPortableShape,
                                       launch.context.processors(), partials.bytes);
  schedule.partials = partials.data;
  schedule.faults = launch.faults;
  if (on_hopper) {
    launch_hopper_product(launch, product, schedule);
  } else {
    launch_portable_product(launch, product, schedule);
  }
  if (product.splits_sum() && schedule.partition.row_cost != 0 && schedule.partition.parts > 1) {
    launch_product_merge(launch, product, schedule);
  }
}

BlockStartsPlan plan_block_starts(const Segments& segments, Arena& arena) {
  return {plan_scan(arena), arena.take<int64_t>(segments.count + 1)};
}

void multiply_with_blocks(const Launch& launch, Product product, const Blocks& blocks, const BlockStartsPlan& plan) {
  scan_block_starts(launch, product.segments, blocks, plan.starts, plan.scan);
  product.block_elements = blocks.elements;
  product.block_starts = plan.starts;
  if (!has_no_output(product)) multiply(launch, product);
}

}  // namespace

Partials plan_jagged(const Context& context, const JaggedJaggedProblem& problem, Arena& arena) {
  const Product product = product_of(problem);
  if (has_no_output(product)) return {};
  // Which kernel runs depends on addresses too, so there is room for either.
  int64_t slots = 0;
  for (const TileShape shape : {kPortableShape, hopper_shape(product)}) {
    const Partition partition = schedule_product(product, shape, context.processors(), kMostPartialBytes).partition;
    if (partition.row_cost != 0) slots = greater(slots, partial_slots(partition.parts));
  }
  const int64_t bytes = slots * product.partial_elements() * greater(size_of(product.dtype), 4);
  return {arena.take<char>(bytes), bytes};
}

void jagged(const Launch& launch, const JaggedJaggedProblem& problem, const Partials& plan) {
  multiply(launch, product_of(problem), plan);
}

NoPlan plan_jagged(const Context&, const JaggedDenseProblem&, Arena&) { return {}; }

void jagged(const Launch& launch, const JaggedDenseProblem& problem, const NoPlan&) {
  const Matrices dense{problem.y, false, !problem.y_is_transposed};
  multiply(launch, {problem.dtype,
                    problem.segments,
                    kSegmentLength,
                    problem.n,
                    problem.k,
                    {problem.x},
                    dense,
                    {problem.out},
                    problem.bias});
}

BlockStartsPlan plan_jagged(const Context&, const PairwiseProblem& problem, Arena& arena) {
  return plan_block_starts(problem.segments, arena);
}

void jagged(const Launch& launch, const PairwiseProblem& problem, const BlockStartsPlan& plan) {
  const Product product{problem.dtype,  problem.segments,    kSegmentLength,
                        kSegmentLength, problem.k,           {problem.x},
                        {problem.y},    square(problem.out), {}};
  multiply_with_blocks(launch, product, problem.out, plan);
}

BlockStartsPlan plan_jagged(const Context&, const SquareJaggedProblem& problem, Arena& arena) {
  return plan_block_starts(problem.segments, arena);
}

void jagged(const Launch& launch, const SquareJaggedProblem& problem, const BlockStartsPlan& plan) {
  const Product product{problem.dtype,
                        problem.segments,
                        kSegmentLength,
                        problem.n,
                        kSegmentLength,
                        square(problem.blocks, problem.transpose),
                        {problem.y, false, true},
                        {problem.out},
                        {}};
  multiply_with_blocks(launch, product, problem.blocks, plan);
}

}  // namespace serrate::cuda
