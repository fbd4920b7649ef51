#include "ops/blocks/steps.hpp"

#include "cpu/elementwise/block_steps.hpp"
#include "cuda/elementwise/block_steps.hpp"

namespace serrate {

float* plan(const Context& /*context*/, const ColumnSumProblem& problem, Arena& arena) {
  return arena.take<float>(problem.sums ? problem.parts() * problem.width : 0);
}

void run(const Launch& launch, const InnerProblem& problem, NoPlan) {
  if (problem.count == 0) return;
  SERRATE_IF_CUDA (launch.context) return cuda::inner_step(launch, problem);
  cpu::inner_step(launch, problem);
}

void run(const Launch& launch, const ZeroPaddingProblem& problem, NoPlan) {
  if (problem.rows == 0 || (!problem.side.offsets && !problem.side.lengths)) return;
  SERRATE_IF_CUDA (launch.context) return cuda::zero_padding(launch, problem);
  cpu::zero_padding(launch, problem);
}

void run(const Launch& launch, const ColumnSumProblem& problem, float* partial_sums) {
  if (!problem.sums || problem.width == 0) return;
  SERRATE_IF_CUDA (launch.context) return cuda::sum_columns(launch, problem, partial_sums);
  cpu::sum_columns(launch, problem, partial_sums);
}

StridedRows take_rows(Arena& arena, const NormProblem& block, int64_t width) {
  int64_t bytes = 0;
  // The arena refuses a size this large by name.
  if (__builtin_mul_overflow(block.rows, width * size_of(block.dtype), &bytes)) bytes = INT64_MAX;
  return {arena.take<char>(bytes), width, block.dtype};
}

NormProblem addition(const NormProblem& block, const StridedRows& x, const StridedRows& sum,
                     const StridedRows& residual, const Dropout& dropout) {
  NormProblem problem = block;
  problem.scale = problem.bias = {};
  problem.out = {};
  problem.x = x;
  problem.sum = sum;
  problem.residual = residual;
  problem.dropout = dropout;
  return problem;
}

LinearProblem between(LinearProblem problem, const StridedRows& x, const StridedRows& out) {
  problem.x = {x.data, x.stride};
  problem.out = {out.data, out.stride};
  return problem;
}

void split_heads(const AttentionProblem& attention, const StridedRows& qkv, HeadRows& q, HeadRows& k, HeadRows& v) {
  auto* const first = static_cast<char*>(qkv.data);
  if (first == nullptr) return;
  const int64_t head_bytes = int64_t{attention.head_dim} * size_of(attention.dtype);
  q.data = first;
  k.data = first + attention.heads * head_bytes;
  v.data = first + (attention.heads + attention.kv_heads) * head_bytes;
}

}  // namespace serrate
