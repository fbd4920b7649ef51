// The entries of every operation. Its check returns a Problem, by whose type `plan` and `run` are found.
#include <algorithm>
#include <string_view>

#include "api/boundary.hpp"
#include "cuda/runtime/ranges.hpp"
#include "ops/attention/hstu.hpp"
#include "ops/blocks/backward.hpp"
#include "ops/elementwise/round.hpp"
#include "ops/jagged/jagged.hpp"
#include "ops/linear/outputs.hpp"
#include "serrate/operation.h"

// X(NAME, check) stands for serrate_NAME() and serrate_NAME_workspace_size().
#define SERRATE_OPERATIONS(X)                                     \
  X(attention, check_attention)                                   \
  X(padded_attention, check_padded_attention)                     \
  X(attention_backward, check_attention_backward)                 \
  X(hstu_attention, check_hstu)                                   \
  X(hstu_attention_backward, check_hstu_backward)                 \
  X(merge_attention, check_merge)                                 \
  X(rotary, check_rotary)                                         \
  X(append_to_cache, check_append)                                \
  X(fused_attention, check_fused_attention)                       \
  X(fused_attention_backward, check_fused_attention_backward)     \
  X(fused_feedforward, check_fused_feedforward)                   \
  X(fused_feedforward_backward, check_fused_feedforward_backward) \
  X(lengths_to_offsets, check_lengths_to_offsets)                 \
  X(mask_to_offsets, check_mask_to_offsets)                       \
  X(jagged_jagged_bmm, check_jagged_jagged_bmm)                   \
  X(jagged_dense_bmm, check_jagged_dense_bmm)                     \
  X(jagged_pairwise_bmm, check_jagged_pairwise_bmm)               \
  X(square_jagged_bmm, check_square_jagged_bmm)                   \
  X(jagged_softmax, check_jagged_softmax)                         \
  X(jagged_softmax_backward, check_jagged_softmax_backward)       \
  X(jagged_reduce, check_jagged_reduce)                           \
  X(jagged_reduce_backward, check_jagged_reduce_backward)         \
  X(jagged_to_padded, check_jagged_to_padded)                     \
  X(padded_to_jagged, check_padded_to_jagged)                     \
  X(jagged_elementwise, check_jagged_elementwise)                 \
  X(jagged_select, check_jagged_select)                           \
  X(jagged_select_backward, check_jagged_select_backward)         \
  X(jagged_concat, check_jagged_concat)                           \
  X(jagged_split, check_jagged_split)                             \
  X(norm, check_norm)                                             \
  X(norm_backward, check_norm_backward)                           \
  X(embedding_norm, check_embedding_norm)                         \
  X(round, check_round)                                           \
  X(linear, check_linear)                                         \
  X(matmul_int8, check_matmul_int8)                               \
  X(quantized_linear, check_quantized_linear)                     \
  X(quantize, check_quantize)                                     \
  X(dequantize, check_dequantize)

using namespace serrate;

namespace {

template <class Check>
struct CheckTraits;

template <class Problem, class CheckedArgs>
struct CheckTraits<Problem (*)(Operands&, const CheckedArgs&)> {
  using Args = CheckedArgs;
};

template <auto kCheck>
using ArgsOf = typename CheckTraits<decltype(kCheck)>::Args;

template <class Args, class Check>
serrate_error* size_workspace(const char* entry, Check check, serrate_context* handle, const Args* args,
                              int64_t* bytes) noexcept {
  return on_device(entry, handle, [&](const Context& context) {
    int64_t& result = deref(bytes, "bytes");
    Operands operands(context);
    Arena arena;
    plan(context, check(operands, read_versioned(args, "args")), arena);
    result = arena.bytes_needed();
  });
}

template <class Args, class Check>
serrate_error* run_operation(const char* entry, Check check, serrate_context* handle, const Args* args, void* workspace,
                             int64_t workspace_bytes, void* stream) noexcept {
  return on_stream(entry, handle, stream, [&](const Context& context) {
    const cuda::ProfilerRange range(entry);
    Operands operands(context);
    const auto problem = check(operands, read_versioned(args, "args"));
    Arena arena(workspace, workspace_bytes);
    const auto carved = plan(context, problem, arena);
    run(operands.begin(arena, stream), problem, carved);
  });
}

template <class Args>
Outputs list_outputs(const void* args) {
  const auto* given = static_cast<const Args*>(args);
  // Bindings ask before every call, so a struct of this version is spared the copy.
  return versioned_size(args, "args") == sizeof(Args) ? outputs_of(*given) : outputs_of(read_versioned(given, "args"));
}

struct Operation {
  std::string_view name;
  const char* entry;
  Outputs (*outputs)(const void* args);
};

#define SERRATE_ROW(name, check) {#name, "serrate_" #name, list_outputs<ArgsOf<check>>},
constexpr Operation kOperations[] = {SERRATE_OPERATIONS(SERRATE_ROW)};

serrate_tensor describe_output(const Outputs& outputs, const char* name, int64_t open_size) {
  require(open_size >= SERRATE_NO_SIZE, "open_size is {}; it must be 0 or more, or SERRATE_NO_SIZE", open_size);
  bool is_listed = false;
  for (const NamedShape& output : outputs) {
    if (output.name != name) continue;
    if (open_size != SERRATE_NO_SIZE || !output.shape.is_open()) return output.shape.describe(name, open_size);
    is_listed = true;
  }
  require(is_listed, "output is '{}', which names no output with a description", name);
  fail(SERRATE_ERROR_INVALID_ARGUMENT, "{} has a size that the arguments leave open; give it as open_size", name);
}

}  // namespace

#define SERRATE_ENTRIES(name, check)                                                                  \
  serrate_error* serrate_##name##_workspace_size(serrate_context* context, const ArgsOf<check>* args, \
                                                 int64_t* bytes) {                                    \
    return size_workspace(__func__, check, context, args, bytes);                                     \
  }                                                                                                   \
  serrate_error* serrate_##name(serrate_context* context, const ArgsOf<check>* args, void* workspace, \
                                int64_t workspace_bytes, void* stream) {                              \
    return run_operation(__func__, check, context, args, workspace, workspace_bytes, stream);         \
  }
SERRATE_OPERATIONS(SERRATE_ENTRIES)

serrate_error* serrate_describe_output(const char* operation, const void* operation_args, const char* output,
                                       int64_t open_size, serrate_tensor* description) {
  const Operation* found = nullptr;
  serrate_error* unknown = guarded(__func__, [&] {
    found = std::ranges::find(kOperations, std::string_view(&deref(operation, "operation")), &Operation::name);
    require(found != std::end(kOperations), "operation is '{}'; it must be a name such as 'attention'", operation);
  });
  if (unknown != nullptr) return unknown;
  // Bad arguments get the error that the operation itself would give.
  return guarded(found->entry, [&] {
    deref(description, "description") =
        describe_output(found->outputs(operation_args), &deref(output, "output"), open_size);
  });
}
