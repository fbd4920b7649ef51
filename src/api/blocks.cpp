#include "api/operation.hpp"
#include "ops/blocks/backward.hpp"
#include "ops/blocks/forward.hpp"

using namespace serrate;

serrate_error* serrate_fused_attention_workspace_size(serrate_context* context,
                                                      const serrate_fused_attention_args* args, int64_t* bytes) {
  return size_workspace(__func__, check_fused_attention, context, args, bytes);
}

serrate_error* serrate_fused_attention(serrate_context* context, const serrate_fused_attention_args* args,
                                       void* workspace, int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_fused_attention, context, args, workspace, workspace_bytes, stream);
}

serrate_error* serrate_fused_feedforward_workspace_size(serrate_context* context,
                                                        const serrate_fused_feedforward_args* args, int64_t* bytes) {
  return size_workspace(__func__, check_fused_feedforward, context, args, bytes);
}

serrate_error* serrate_fused_feedforward(serrate_context* context, const serrate_fused_feedforward_args* args,
                                         void* workspace, int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_fused_feedforward, context, args, workspace, workspace_bytes, stream);
}

serrate_error* serrate_fused_attention_backward_workspace_size(serrate_context* context,
                                                               const serrate_fused_attention_args* args,
                                                               int64_t* bytes) {
  return size_workspace(__func__, check_fused_attention_backward, context, args, bytes);
}

serrate_error* serrate_fused_attention_backward(serrate_context* context, const serrate_fused_attention_args* args,
                                                void* workspace, int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_fused_attention_backward, context, args, workspace, workspace_bytes, stream);
}

serrate_error* serrate_fused_feedforward_backward_workspace_size(serrate_context* context,
                                                                 const serrate_fused_feedforward_args* args,
                                                                 int64_t* bytes) {
  return size_workspace(__func__, check_fused_feedforward_backward, context, args, bytes);
}

serrate_error* serrate_fused_feedforward_backward(serrate_context* context, const serrate_fused_feedforward_args* args,
                                                  void* workspace, int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_fused_feedforward_backward, context, args, workspace, workspace_bytes, stream);
}
