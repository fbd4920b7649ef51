#include "ops/jagged/jagged.hpp"

#include "api/operation.hpp"

using namespace serrate;

serrate_error* serrate_lengths_to_offsets_workspace_size(serrate_context* context,
                                                         const serrate_lengths_to_offsets_args* args, int64_t* bytes) {
  return size_workspace(__func__, check_lengths_to_offsets, context, args, bytes);
}

serrate_error* serrate_lengths_to_offsets(serrate_context* context, const serrate_lengths_to_offsets_args* args,
                                          void* workspace, int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_lengths_to_offsets, context, args, workspace, workspace_bytes, stream);
}

serrate_error* serrate_mask_to_offsets_workspace_size(serrate_context* context,
                                                      const serrate_mask_to_offsets_args* args, int64_t* bytes) {
  return size_workspace(__func__, check_mask_to_offsets, context, args, bytes);
}

serrate_error* serrate_mask_to_offsets(serrate_context* context, const serrate_mask_to_offsets_args* args,
                                       void* workspace, int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_mask_to_offsets, context, args, workspace, workspace_bytes, stream);
}

serrate_error* serrate_jagged_jagged_bmm_workspace_size(serrate_context* context,
                                                        const serrate_jagged_jagged_bmm_args* args, int64_t* bytes) {
  return size_workspace(__func__, check_jagged_jagged_bmm, context, args, bytes);
}

serrate_error* serrate_jagged_jagged_bmm(serrate_context* context, const serrate_jagged_jagged_bmm_args* args,
                                         void* workspace, int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_jagged_jagged_bmm, context, args, workspace, workspace_bytes, stream);
}

serrate_error* serrate_jagged_dense_bmm_workspace_size(serrate_context* context,
                                                       const serrate_jagged_dense_bmm_args* args, int64_t* bytes) {
  return size_workspace(__func__, check_jagged_dense_bmm, context, args, bytes);
}

serrate_error* serrate_jagged_dense_bmm(serrate_context* context, const serrate_jagged_dense_bmm_args* args,
                                        void* workspace, int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_jagged_dense_bmm, context, args, workspace, workspace_bytes, stream);
}

serrate_error* serrate_jagged_pairwise_bmm_workspace_size(serrate_context* context,
                                                          const serrate_jagged_pairwise_bmm_args* args,
                                                          int64_t* bytes) {
  return size_workspace(__func__, check_jagged_pairwise_bmm, context, args, bytes);
}

serrate_error* serrate_jagged_pairwise_bmm(serrate_context* context, const serrate_jagged_pairwise_bmm_args* args,
                                           void* workspace, int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_jagged_pairwise_bmm, context, args, workspace, workspace_bytes, stream);
}

serrate_error* serrate_square_jagged_bmm_workspace_size(serrate_context* context,
                                                        const serrate_square_jagged_bmm_args* args, int64_t* bytes) {
  return size_workspace(__func__, check_square_jagged_bmm, context, args, bytes);
}

serrate_error* serrate_square_jagged_bmm(serrate_context* context, const serrate_square_jagged_bmm_args* args,
                                         void* workspace, int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_square_jagged_bmm, context, args, workspace, workspace_bytes, stream);
}

serrate_error* serrate_jagged_softmax_workspace_size(serrate_context* context, const serrate_jagged_softmax_args* args,
                                                     int64_t* bytes) {
  return size_workspace(__func__, check_jagged_softmax, context, args, bytes);
}

serrate_error* serrate_jagged_softmax(serrate_context* context, const serrate_jagged_softmax_args* args,
                                      void* workspace, int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_jagged_softmax, context, args, workspace, workspace_bytes, stream);
}

serrate_error* serrate_jagged_softmax_backward_workspace_size(serrate_context* context,
                                                              const serrate_jagged_softmax_backward_args* args,
                                                              int64_t* bytes) {
  return size_workspace(__func__, check_jagged_softmax_backward, context, args, bytes);
}

serrate_error* serrate_jagged_softmax_backward(serrate_context* context,
                                               const serrate_jagged_softmax_backward_args* args, void* workspace,
                                               int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_jagged_softmax_backward, context, args, workspace, workspace_bytes, stream);
}

serrate_error* serrate_jagged_reduce_workspace_size(serrate_context* context, const serrate_jagged_reduce_args* args,
                                                    int64_t* bytes) {
  return size_workspace(__func__, check_jagged_reduce, context, args, bytes);
}

serrate_error* serrate_jagged_reduce(serrate_context* context, const serrate_jagged_reduce_args* args, void* workspace,
                                     int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_jagged_reduce, context, args, workspace, workspace_bytes, stream);
}

serrate_error* serrate_jagged_reduce_backward_workspace_size(serrate_context* context,
                                                             const serrate_jagged_reduce_backward_args* args,
                                                             int64_t* bytes) {
  return size_workspace(__func__, check_jagged_reduce_backward, context, args, bytes);
}

serrate_error* serrate_jagged_reduce_backward(serrate_context* context, const serrate_jagged_reduce_backward_args* args,
                                              void* workspace, int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_jagged_reduce_backward, context, args, workspace, workspace_bytes, stream);
}

serrate_error* serrate_jagged_to_padded_workspace_size(serrate_context* context,
                                                       const serrate_jagged_to_padded_args* args, int64_t* bytes) {
  return size_workspace(__func__, check_jagged_to_padded, context, args, bytes);
}

serrate_error* serrate_jagged_to_padded(serrate_context* context, const serrate_jagged_to_padded_args* args,
                                        void* workspace, int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_jagged_to_padded, context, args, workspace, workspace_bytes, stream);
}

serrate_error* serrate_padded_to_jagged_workspace_size(serrate_context* context,
                                                       const serrate_padded_to_jagged_args* args, int64_t* bytes) {
  return size_workspace(__func__, check_padded_to_jagged, context, args, bytes);
}

serrate_error* serrate_padded_to_jagged(serrate_context* context, const serrate_padded_to_jagged_args* args,
                                        void* workspace, int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_padded_to_jagged, context, args, workspace, workspace_bytes, stream);
}

serrate_error* serrate_jagged_elementwise_workspace_size(serrate_context* context,
                                                         const serrate_jagged_elementwise_args* args, int64_t* bytes) {
  return size_workspace(__func__, check_jagged_elementwise, context, args, bytes);
}

serrate_error* serrate_jagged_elementwise(serrate_context* context, const serrate_jagged_elementwise_args* args,
                                          void* workspace, int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_jagged_elementwise, context, args, workspace, workspace_bytes, stream);
}

serrate_error* serrate_jagged_select_workspace_size(serrate_context* context, const serrate_jagged_select_args* args,
                                                    int64_t* bytes) {
  return size_workspace(__func__, check_jagged_select, context, args, bytes);
}

serrate_error* serrate_jagged_select(serrate_context* context, const serrate_jagged_select_args* args, void* workspace,
                                     int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_jagged_select, context, args, workspace, workspace_bytes, stream);
}

serrate_error* serrate_jagged_select_backward_workspace_size(serrate_context* context,
                                                             const serrate_jagged_select_backward_args* args,
                                                             int64_t* bytes) {
  return size_workspace(__func__, check_jagged_select_backward, context, args, bytes);
}

serrate_error* serrate_jagged_select_backward(serrate_context* context, const serrate_jagged_select_backward_args* args,
                                              void* workspace, int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_jagged_select_backward, context, args, workspace, workspace_bytes, stream);
}
