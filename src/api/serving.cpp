#include "ops/attention/serving.hpp"

#include "api/operation.hpp"

using namespace serrate;

serrate_error* serrate_rotary_workspace_size(serrate_context* context, const serrate_rotary_args* args,
                                             int64_t* bytes) {
  return size_workspace(__func__, check_rotary, context, args, bytes);
}

serrate_error* serrate_rotary(serrate_context* context, const serrate_rotary_args* args, void* workspace,
                              int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_rotary, context, args, workspace, workspace_bytes, stream);
}

serrate_error* serrate_append_to_cache_workspace_size(serrate_context* context,
                                                      const serrate_append_to_cache_args* args, int64_t* bytes) {
  return size_workspace(__func__, check_append, context, args, bytes);
}

serrate_error* serrate_append_to_cache(serrate_context* context, const serrate_append_to_cache_args* args,
                                       void* workspace, int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_append, context, args, workspace, workspace_bytes, stream);
}

serrate_error* serrate_merge_attention_workspace_size(serrate_context* context,
                                                      const serrate_merge_attention_args* args, int64_t* bytes) {
  return size_workspace(__func__, check_merge, context, args, bytes);
}

serrate_error* serrate_merge_attention(serrate_context* context, const serrate_merge_attention_args* args,
                                       void* workspace, int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_merge, context, args, workspace, workspace_bytes, stream);
}
