#include "api/operation.hpp"
#include "ops/attention/backward.hpp"

using namespace serrate;

serrate_error* serrate_attention_backward_workspace_size(serrate_context* context,
                                                         const serrate_attention_backward_args* args, int64_t* bytes) {
  return size_workspace(__func__, check_attention_backward, context, args, bytes);
}

serrate_error* serrate_attention_backward(serrate_context* context, const serrate_attention_backward_args* args,
                                          void* workspace, int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_attention_backward, context, args, workspace, workspace_bytes, stream);
}
