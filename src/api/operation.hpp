// The two entries of an operation. `check(operands, args)` returns its Problem; `plan` and `run` are found by that
// type.
#pragma once

#include "api/boundary.hpp"
#include "cuda/runtime/ranges.hpp"
#include "ops/common/operands.hpp"

namespace serrate {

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

}  // namespace serrate
