// The products whose output rows are independent of each other: each part and strip of columns is one matmul.
#include "cpu/gemm/matmul.hpp"
#include "cpu/jagged/jagged.hpp"
#include "cpu/jagged/row_block.hpp"
#include "cpu/jagged/segments.hpp"

namespace serrate::cpu {
namespace {

ProductPlan plan_product(const Context& context, const Segments& segments, int64_t columns, int64_t depth,
                         bool has_blocks, Arena& arena) {
  return {{segments.count, kMatmulBlockRows, arena},
          plan_matmul(context, segments.rows, columns, depth, arena),
          arena.take<int64_t>(has_blocks ? segments.count : 0)};
}

Matrix block_of(const Blocks& blocks, DType dtype, const ProductPlan& plan, const Part& part) {
  return Matrix(blocks.data, dtype, part.segment.length).shifted(plan.block_starts[part.index]);
}

// Writes part_rows(out) = left * right + bias for each part, where operands(part) gives the other fields of the matmul.
template <class Problem, class Operands>
void multiply_parts(const Context& context, const Problem& problem, const ProductPlan& plan, const Operands& operands) {
  if (problem.segments.rows == 0) return;  // Then nothing bounds the count of strips.
  zero_unused_rows(context, problem.segments, problem.out, problem.dtype, problem.n);
  plan.parts.run(context, problem.segments, kUsedRows, Strip::count(problem.n), [&](const Part& part) {
    Matmul product = operands(part);
    product.rows = part.rows;
    product.columns = problem.n;
    product.out = part_rows(problem.out, problem.dtype, part);
    const Strip strip(part.strip, problem.n);
    matmul(product.part(0, part.rows, strip.first, strip.columns), plan.scratch[part.thread]);
  });
}

}  // namespace

ProductPlan plan_jagged(const Context& context, const JaggedDenseProblem& problem, Arena& arena) {
  return plan_product(context, problem.segments, problem.n, problem.k, /*has_blocks=*/false, arena);
}

void jagged(const Launch& launch, const JaggedDenseProblem& problem, const ProductPlan& plan) {
  check_offsets(launch, problem.segments);
  multiply_parts(launch.context, problem, plan, [&](const Part& part) {
    const Matrix y = segment_rows(problem.y, problem.dtype, part, 0);
    return Matmul{.depth = problem.k,
                  .left = part_rows(problem.x, problem.dtype, part),
                  .right = problem.y_is_transposed ? y.transposed() : y,
                  .out = {},
                  .bias = problem.bias.data != nullptr ? summary_row(problem.bias, problem.dtype, part) : Matrix()};
  });
}

ProductPlan plan_jagged(const Context& context, const SquareJaggedProblem& problem, Arena& arena) {
  return plan_product(context, problem.segments, problem.n, problem.segments.rows, /*has_blocks=*/true, arena);
}

void jagged(const Launch& launch, const SquareJaggedProblem& problem, const ProductPlan& plan) {
  check_offsets(launch, problem.segments);
  locate_blocks(launch, problem.segments, problem.blocks, plan.block_starts);
  multiply_parts(launch.context, problem, plan, [&](const Part& part) {
    const Matrix block = block_of(problem.blocks, problem.dtype, plan, part);
    return Matmul{.depth = part.segment.used,
                  .left = (problem.transpose ? block.transposed() : block).from(part.position),
                  .right = segment_rows(problem.y, problem.dtype, part, 0),
                  .out = {}};
  });
}

ProductPlan plan_jagged(const Context& context, const PairwiseProblem& problem, Arena& arena) {
  return plan_product(context, problem.segments, problem.segments.rows, problem.k, /*has_blocks=*/true, arena);
}

void jagged(const Launch& launch, const PairwiseProblem& problem, const ProductPlan& plan) {
  check_offsets(launch, problem.segments);
  const int64_t end = locate_blocks(launch, problem.segments, problem.out, plan.block_starts);
  fill_zeros(Matrix(problem.out.data, problem.dtype, 0).shifted(end), 1, problem.out.elements - end);
  plan.parts.run(launch.context, problem.segments, kAllRows, 1, [&](const Part& part) {
    const Segment& segment = part.segment;
    const Matrix out = block_of(problem.out, problem.dtype, plan, part).from(part.position);
    const int64_t used_rows = std::clamp<int64_t>(segment.used - part.position, 0, part.rows);
    matmul({.rows = used_rows,
            .columns = segment.used,
            .depth = problem.k,
            .left = part_rows(problem.x, problem.dtype, part),
            .right = segment_rows(problem.y, problem.dtype, part, 0).transposed(),
            .out = out},
           plan.scratch[part.thread]);
    fill_zeros(out.from(0, segment.used), used_rows, segment.length - segment.used);
    fill_zeros(out.from(used_rows), part.rows - used_rows, segment.length);
  });
}

}  // namespace serrate::cpu
