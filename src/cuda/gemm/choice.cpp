#include "cuda/gemm/choice.hpp"

#include "cuda/gemm/chain/chain.hpp"
#include "cuda/gemm/cublaslt/product.hpp"
#include "cuda/gemm/layout.hpp"

namespace serrate::cuda {
namespace {

constexpr int64_t kAlwaysFewRows = 16;
constexpr int64_t kMostFewRows = 128;

bool suits_fast_kernels(const LinearProblem& problem) {
  const bool widens = !problem.is_quantized() && problem.out_dtype != problem.dtype;
  return problem.dtype != DType::kFloat32 && !widens && is_in_packets(problem, problem.x) &&
         is_in_packets(problem, problem.weight) && starts_on_packets(problem);
}

int32_t most_columns(const LinearProblem& problem) {
  return problem.dtype == DType::kFloat8 ? kMostFloat8Columns : INT32_MAX;
}

// Tiles of 64 columns or more would leave most of the device idle.
bool has_few_rows(const Context& context, const LinearProblem& problem) {
  if (problem.rows <= kAlwaysFewRows) return true;
  return problem.rows <= 64 && (!context.is_hopper() || problem.columns < 16 * context.processors());
}

// Such a product takes a few microseconds, of which this library's kernels hide more under the kernel before.
bool is_bound_by_latency(const Context& context, const LinearProblem& problem) {
  constexpr int64_t kMostRows = 512, kMostDepth = 3072, kMostWeights = int64_t{4} << 20;
  return context.is_hopper() && !problem.is_quantized() && problem.rows <= kMostRows && problem.depth <= kMostDepth &&
         problem.depth * problem.columns <= kMostWeights;
}

}  // namespace

Choice untuned_choice(const Context& context, const LinearProblem& problem) {
  const Choice general{problem.is_quantized() ? Kernel::kMma : Kernel::kCublasLtFirst};
  if (!suits_fast_kernels(problem)) return general;
  if (may_run(context, problem, {Kernel::kPingPong}) && gains_by_turns(context, problem)) return {Kernel::kPingPong};
  const bool is_small = is_bound_by_latency(context, problem);
  if (!is_small && !problem.is_quantized() && cublaslt_does_all(problem)) return general;
  if (is_small ? problem.rows <= kAlwaysFewRows : has_few_rows(context, problem)) return {Kernel::kFewRows};
  if (!context.is_hopper()) return general;
  return {Kernel::kWgmma, estimate_tiling(problem.rows, problem.columns, problem.depth * size_of(problem.dtype),
                                          context.processors(), most_columns(problem))};
}

bool may_run(const Context& context, const LinearProblem& problem, const Choice& choice) {
  switch (choice.kernel) {
    case Kernel::kDefault:
      return true;
    case Kernel::kFewRows:
      return suits_fast_kernels(problem) && problem.rows <= kMostFewRows;
    case Kernel::kMma:
      return problem.is_quantized();
    case Kernel::kWgmma:
      return context.is_hopper() && suits_fast_kernels(problem) && is_built(choice.tiling) &&
             choice.tiling.columns <= most_columns(problem);
    case Kernel::kPingPong:
      return context.is_hopper() && suits_fast_kernels(problem) && is_whole_in_packets(problem);
    default:
      return cublaslt_may_run(problem);
  }
}

}  // namespace serrate::cuda
