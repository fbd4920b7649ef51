#include "cuda/gemm/choice.hpp"

#include <algorithm>
#include <bit>

#include "cuda/gemm/cublaslt/product.hpp"
#include "cuda/gemm/layout.hpp"

namespace serrate::cuda {
namespace {

// These names are in users' files, and never change.
constexpr const char* kKernelNames[] = {"default", "few_rows", "mma", "wgmma", "cublaslt_first", "cublaslt"};
constexpr const char* kSettingNames[kSettings] = {"algorithm", "tile",   "split_k",     "reduction",    "swizzle",
                                                  "custom",    "stages", "inner_shape", "cluster_shape"};
constexpr const char* kLayoutNames[] = {"rows", "columns", "scattered"};

constexpr int64_t kLastBucket = 65536;
constexpr int64_t kAlwaysFewRows = 16;
constexpr int64_t kMostFewRows = 128;

template <class Visit>
void for_each_setting(Choice& choice, const Visit& visit) {
  if (choice.kernel == Kernel::kWgmma) {
    visit("rows", choice.tiling.rows);
    visit("columns", choice.tiling.columns);
    visit("cluster", choice.tiling.cluster);
    visit("lead", choice.tiling.lead);
  } else if (choice.kernel == Kernel::kCublasLt) {
    for (int i = 0; i < kSettings; ++i) visit(kSettingNames[i], choice.algorithm[i]);
  }
}

bool suits_fast_kernels(const LinearProblem& problem) {
  const bool widens = !problem.is_int8() && problem.out_dtype != problem.dtype;
  return problem.dtype != DType::kFloat32 && !widens && is_in_packets(problem, problem.x) &&
         is_in_packets(problem, problem.weight) && starts_on_packets(problem);
}

// Tiles of 64 columns or more would leave most of the device idle.
bool has_few_rows(const Context& context, const LinearProblem& problem) {
  if (problem.rows <= kAlwaysFewRows) return true;
  return problem.rows <= 64 && (!context.is_hopper() || problem.columns < 16 * context.processors());
}

// Such a product takes a few microseconds, of which this library's kernels hide more under the kernel before.
bool is_bound_by_latency(const Context& context, const LinearProblem& problem) {
  constexpr int64_t kMostRows = 512, kMostDepth = 3072, kMostWeights = int64_t{4} << 20;
  return context.is_hopper() && !problem.is_int8() && problem.rows <= kMostRows && problem.depth <= kMostDepth &&
         problem.depth * problem.columns <= kMostWeights;
}

}  // namespace

Choice untuned_choice(const Context& context, const LinearProblem& problem) {
  const Choice general{problem.is_int8() ? Kernel::kMma : Kernel::kCublasLtFirst};
  if (!suits_fast_kernels(problem)) return general;
  const bool is_small = is_bound_by_latency(context, problem);
  if (!is_small && !problem.is_int8() && cublaslt_does_all(problem)) return general;
  if (is_small ? problem.rows <= kAlwaysFewRows : has_few_rows(context, problem)) return {Kernel::kFewRows};
  if (!context.is_hopper()) return general;
  return {Kernel::kWgmma,
          estimate_tiling(problem.rows, problem.columns, problem.depth * size_of(problem.dtype), context.processors())};
}

bool may_run(const Context& context, const LinearProblem& problem, const Choice& choice) {
  switch (choice.kernel) {
    case Kernel::kDefault:
      return true;
    case Kernel::kFewRows:
      return suits_fast_kernels(problem) && problem.rows <= kMostFewRows;
    case Kernel::kMma:
      return problem.is_int8();
    case Kernel::kWgmma:
      return context.is_hopper() && suits_fast_kernels(problem) && is_built(choice.tiling);
    default:
      return cublaslt_may_run(problem);
  }
}

TuningFields tuning_key(const Context& context, const LinearProblem& problem, int64_t cublaslt_version) {
  const std::string layout =
      std::string(kLayoutNames[static_cast<int>(layout_of(problem.x, problem.rows, problem.depth))]) + "," +
      kLayoutNames[static_cast<int>(layout_of(problem.weight, problem.columns, problem.depth))];
  TuningFields key;
  key.add("device", context.device.name)
      .add("path", context.is_hopper() ? "hopper" : "portable")
      .add("cublaslt", cublaslt_version)
      .add("type", problem.allow_tf32 && problem.dtype == DType::kFloat32 ? "tf32" : name_of(problem.dtype))
      .add("out", name_of(problem.out_dtype))
      .add("layout", layout)
      .add("alignment", alignment_of(problem))
      .add("bias", problem.bias ? name_of(problem.bias.dtype) : "none")
      .add("activation", name_of(problem.activation))
      .add("m", static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(lesser(problem.rows, kLastBucket)))))
      .add("k", problem.depth)
      .add("n", problem.columns);
  return key;
}

TuningFields write_choice(Choice choice) {
  TuningFields fields;
  fields.add("kernel", kKernelNames[static_cast<int>(choice.kernel)]);
  for_each_setting(choice, [&](const char* name, int32_t value) { fields.add(name, value); });
  return fields;
}

std::optional<Choice> read_choice(const TuningFields& fields) {
  const auto* name = std::ranges::find(kKernelNames, *fields.find("kernel"));
  if (name == std::end(kKernelNames)) return {};
  Choice choice{static_cast<Kernel>(name - kKernelNames)};
  bool is_whole = true;
  for_each_setting(choice, [&](const char* setting, int32_t& value) {
    const int64_t number = fields.number(setting).value_or(INT64_MAX);
    is_whole = is_whole && number <= INT32_MAX;
    value = static_cast<int32_t>(number);
  });
  if (!is_whole) return {};
  return choice;
}

}  // namespace serrate::cuda
