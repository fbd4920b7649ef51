#include "cuda/gemm/tuning/entry.hpp"

#include <algorithm>
#include <bit>

#include "cuda/gemm/layout.hpp"

namespace serrate::cuda {

namespace {

// These names are in users' files, and never change.
constexpr const char* kKernelNames[] = {"default",        "few_rows", "mma",      "wgmma",
                                        "cublaslt_first", "cublaslt", "ping_pong"};
constexpr const char* kSettingNames[kSettings] = {"algorithm", "tile",   "split_k",     "reduction",    "swizzle",
                                                  "custom",    "stages", "inner_shape", "cluster_shape"};
constexpr const char* kLayoutNames[] = {"rows", "columns", "scattered"};

constexpr int64_t kLastBucket = 65536;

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

}  // namespace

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
