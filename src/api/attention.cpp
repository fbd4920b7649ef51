#include "api/operation.hpp"
#include "ops/attention/forward.hpp"

using namespace serrate;

serrate_error* serrate_attention_workspace_size(serrate_context* context, const serrate_attention_args* args,
                                                int64_t* bytes) {
  return size_workspace(__func__, check_attention, context, args, bytes);
}

serrate_error* serrate_attention(serrate_context* context, const serrate_attention_args* args, void* workspace,
                                 int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_attention, context, args, workspace, workspace_bytes, stream);
}

serrate_error* serrate_padded_attention_workspace_size(serrate_context* context,
                                                       const serrate_padded_attention_args* args, int64_t* bytes) {
  return size_workspace(__func__, check_padded_attention, context, args, bytes);
}

serrate_error* serrate_padded_attention(serrate_context* context, const serrate_padded_attention_args* args,
                                        void* workspace, int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_padded_attention, context, args, workspace, workspace_bytes, stream);
}
