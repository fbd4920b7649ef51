#include "ops/norm/norm.hpp"

#include "api/operation.hpp"

using namespace serrate;

serrate_error* serrate_norm_workspace_size(serrate_context* context, const serrate_norm_args* args, int64_t* bytes) {
  return size_workspace(__func__, check_norm, context, args, bytes);
}

serrate_error* serrate_norm(serrate_context* context, const serrate_norm_args* args, void* workspace,
                            int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_norm, context, args, workspace, workspace_bytes, stream);
}

serrate_error* serrate_norm_backward_workspace_size(serrate_context* context, const serrate_norm_backward_args* args,
                                                    int64_t* bytes) {
  return size_workspace(__func__, check_norm_backward, context, args, bytes);
}

serrate_error* serrate_norm_backward(serrate_context* context, const serrate_norm_backward_args* args, void* workspace,
                                     int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_norm_backward, context, args, workspace, workspace_bytes, stream);
}

serrate_error* serrate_embedding_norm_workspace_size(serrate_context* context, const serrate_embedding_norm_args* args,
                                                     int64_t* bytes) {
  return size_workspace(__func__, check_embedding_norm, context, args, bytes);
}

serrate_error* serrate_embedding_norm(serrate_context* context, const serrate_embedding_norm_args* args,
                                      void* workspace, int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_embedding_norm, context, args, workspace, workspace_bytes, stream);
}
