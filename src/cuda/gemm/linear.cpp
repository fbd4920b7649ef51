#include "cuda/gemm/linear.hpp"

#include <atomic>

#include "core/require.hpp"
#include "cuda/gemm/chain/chain.hpp"
#include "cuda/gemm/cublaslt/product.hpp"
#include "cuda/gemm/layout.hpp"
#include "cuda/gemm/tuning/entry.hpp"

namespace serrate::cuda {
namespace {

// A launch takes at most this many rows, so that the kernels can count rows and tiles in 32 bits.
constexpr int64_t kMaxRows = int64_t{1} << 22;
// Of a product that may overflow. Slices start on the boundaries of the kernels' loads.
constexpr int64_t kSliceDepth = kMaxExactDepth / 256 * 256;

int64_t padded_depth(const LinearProblem& problem) {
  return round_up<int64_t>(problem.depth, kPacketBytes / size_of(problem.dtype));
}

int64_t rows_per_launch(const LinearProblem& problem) {
  return problem.out.row_stride > kMaxStride ? 1 : lesser(problem.rows, kMaxRows);
}

// Each launch reads `rows` of the matrix, but the last, which reads `last_rows`.
void* take_packed(const LinearProblem& problem, const InputMatrix& matrix, int64_t rows, int64_t last_rows,
                  Arena& arena) {
  const bool is_readable = problem.is_quantized() ? is_in_packets(problem, matrix)
                                                  : layout_of(matrix, rows, problem.depth) != Layout::kScattered &&
                                                        !ends_within_a_word(problem, matrix, last_rows);
  if (is_readable) return nullptr;
  return arena.take<char>(rows * padded_depth(problem) * size_of(problem.dtype));
}

template <class T>
T* shifted(T* data, int64_t elements, DType dtype) {
  return static_cast<std::conditional_t<std::is_const_v<T>, const char, char>*>(data) + elements * size_of(dtype);
}

LinearProblem rows_from(LinearProblem problem, int64_t first, int64_t rows) {
  problem.rows = lesser(problem.rows - first, rows);
  problem.x.data = shifted(problem.x.data, first * problem.x.row_stride, problem.dtype);
  problem.out.data = shifted(problem.out.data, first * problem.out.row_stride, problem.out_dtype);
  problem.row_scale.data = shifted(problem.row_scale.data, first * problem.row_scale.stride, problem.row_scale.dtype);
  return with_dense_strides(problem);
}

void pack(const Launch& launch, const LinearProblem& problem, const LinearPlan& plan) {
  if (plan.packed_x != nullptr) pack_rows(launch, problem.dtype, problem.x, problem.rows, problem.depth, plan.packed_x);
  if (plan.packed_weight != nullptr) {
    pack_rows(launch, problem.dtype, problem.weight, problem.columns, problem.depth, plan.packed_weight);
  }
}

bool multiply(const Launch& launch, const LinearProblem& packed, const LinearPlan& plan, const Choice& choice) {
  if (!may_run(launch.context, packed, choice)) return false;
  switch (choice.kernel) {
    case Kernel::kDefault:
      return multiply(launch, packed, plan, untuned_choice(launch.context, packed));
    case Kernel::kCublasLtFirst:
      return CublasLtProduct(launch.context, packed).run_first_pick(launch, plan.cublaslt_workspace);
    case Kernel::kCublasLt:
      return CublasLtProduct(launch.context, packed).run(launch, choice.algorithm, plan.cublaslt_workspace);
    case Kernel::kFewRows:
      multiply_few_rows(launch, {packed});
      break;
    case Kernel::kMma:
      multiply_mma_tiles(launch, packed);
      break;
    case Kernel::kWgmma:
      multiply_wgmma_tiles(launch, packed, choice.tiling);
      break;
    case Kernel::kPingPong:
      multiply_in_turns(launch, packed);
      break;
  }
  return true;
}

// An 8-bit product needs no cuBLASLt until something was tuned, and without it just stays untuned.
std::optional<int64_t> cublaslt_version(const Context& context) {
  static std::atomic<bool> is_missing = false;  // Searching again would slow every call.
  if (is_missing) return {};
  try {
    return open_cublaslt(context).version();
  } catch (const Error& error) {
    if (error.code() != SERRATE_ERROR_UNAVAILABLE) throw;
    is_missing = true;
    return {};
  }
}

std::optional<Choice> tuned_choice(const Context& context, const LinearProblem& problem) {
  if (context.tuning->is_empty()) return {};
  const std::optional<int64_t> version = cublaslt_version(context);
  if (!version) return {};
  const std::optional<TuningFields> fields = context.tuning->find(tuning_key(context, problem, *version));
  return fields ? read_choice(*fields) : std::nullopt;
}

void multiply_by_best(const Launch& launch, const LinearProblem& packed, const LinearPlan& plan,
                      const std::optional<Choice>& tuned) {
  if (tuned && multiply(launch, packed, plan, *tuned)) return;
  require_supported(multiply(launch, packed, plan, {}),
                    "cuBLASLt has no algorithm for {} with m = {}, k = {} and n = {}", name_of(packed.dtype),
                    packed.rows, packed.depth, packed.columns);
}

// Once packed, int8 operands are contiguous along the depth.
void multiply_in_slices(const Launch& launch, const LinearProblem& packed, const LinearPlan& plan,
                        const std::optional<Choice>& tuned) {
  for (int64_t first = 0; first < packed.depth; first += kSliceDepth) {
    LinearProblem slice = packed;
    slice.depth = lesser(packed.depth - first, kSliceDepth);
    slice.x.data = shifted(packed.x.data, first, packed.dtype);
    slice.weight.data = shifted(packed.weight.data, first, packed.dtype);
    multiply_by_best(launch, slice, plan, tuned);
    add_slice(launch, slice, plan.totals, first == 0, first + slice.depth == packed.depth);
  }
}

}  // namespace

LinearProblem after_packing(const LinearProblem& problem, const LinearPlan& plan) {
  LinearProblem packed = problem;
  if (plan.packed_x != nullptr) packed.x = {plan.packed_x, padded_depth(problem)};
  if (plan.packed_weight != nullptr) {
    packed.weight = {plan.packed_weight, padded_depth(problem)};
    packed.has_constant_weight = false;
  }
  // An 8-bit depth that is not whole packets means that both operands were packed, and padded with zeros.
  if (problem.is_quantized()) packed.depth = padded_depth(problem);
  return packed;
}

LinearPlan plan_linear(const Context& context, const LinearProblem& problem, Arena& arena) {
  if (problem.depth == 0) return {};
  context.tuning->load_default();
  if (!problem.is_quantized()) open_cublaslt(context);
  const LinearProblem first = rows_from(problem, 0, rows_per_launch(problem));
  LinearPlan plan;
  if (cublaslt_may_run(problem)) plan.cublaslt_workspace = arena.take<char>(kCublasLtWorkspaceBytes);
  plan.packed_x = take_packed(first, first.x, first.rows, (problem.rows - 1) % first.rows + 1, arena);
  plan.packed_weight = take_packed(first, first.weight, first.columns, first.columns, arena);
  if (problem.may_overflow()) plan.totals = arena.take<int64_t>(first.rows * first.columns);
  return plan;
}

bool try_linear(const Launch& launch, const LinearProblem& problem, const LinearPlan& plan, const Choice& choice) {
  pack(launch, problem, plan);
  return multiply(launch, after_packing(problem, plan), plan, choice);
}

void linear(const Launch& launch, const LinearProblem& problem, const LinearPlan& plan) {
  if (problem.depth == 0) return finish_sums(launch, problem, DType::kInt32, {});
  const int64_t rows = rows_per_launch(problem);
  for (int64_t first = 0; first < problem.rows; first += rows) {
    const LinearProblem part = rows_from(problem, first, rows);
    const LinearProblem packed = after_packing(part, plan);
    const std::optional<Choice> tuned = tuned_choice(launch.context, part);
    pack(launch, part, plan);
    if (problem.may_overflow()) {
      multiply_in_slices(launch, packed, plan, tuned);
    } else {
      multiply_by_best(launch, packed, plan, tuned);
    }
  }
}

}  // namespace serrate::cuda
