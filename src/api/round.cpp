#include "ops/elementwise/round.hpp"

#include "api/operation.hpp"

using namespace serrate;

serrate_error* serrate_round_workspace_size(serrate_context* context, const serrate_round_args* args, int64_t* bytes) {
  return size_workspace(__func__, check_round, context, args, bytes);
}

serrate_error* serrate_round(serrate_context* context, const serrate_round_args* args, void* workspace,
                             int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_round, context, args, workspace, workspace_bytes, stream);
}
