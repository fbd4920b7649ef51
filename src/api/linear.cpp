#include "ops/linear/linear.hpp"

#include "api/operation.hpp"

using namespace serrate;

serrate_error* serrate_linear_workspace_size(serrate_context* context, const serrate_linear_args* args,
                                             int64_t* bytes) {
  return size_workspace(__func__, check_linear, context, args, bytes);
}

serrate_error* serrate_linear(serrate_context* context, const serrate_linear_args* args, void* workspace,
                              int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_linear, context, args, workspace, workspace_bytes, stream);
}

serrate_error* serrate_matmul_int8_workspace_size(serrate_context* context, const serrate_matmul_int8_args* args,
                                                  int64_t* bytes) {
  return size_workspace(__func__, check_matmul_int8, context, args, bytes);
}

serrate_error* serrate_matmul_int8(serrate_context* context, const serrate_matmul_int8_args* args, void* workspace,
                                   int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_matmul_int8, context, args, workspace, workspace_bytes, stream);
}

serrate_error* serrate_quantized_linear_workspace_size(serrate_context* context,
                                                       const serrate_quantized_linear_args* args, int64_t* bytes) {
  return size_workspace(__func__, check_quantized_linear, context, args, bytes);
}

serrate_error* serrate_quantized_linear(serrate_context* context, const serrate_quantized_linear_args* args,
                                        void* workspace, int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_quantized_linear, context, args, workspace, workspace_bytes, stream);
}

serrate_error* serrate_quantize_workspace_size(serrate_context* context, const serrate_quantize_args* args,
                                               int64_t* bytes) {
  return size_workspace(__func__, check_quantize, context, args, bytes);
}

serrate_error* serrate_quantize(serrate_context* context, const serrate_quantize_args* args, void* workspace,
                                int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_quantize, context, args, workspace, workspace_bytes, stream);
}

serrate_error* serrate_dequantize_workspace_size(serrate_context* context, const serrate_dequantize_args* args,
                                                 int64_t* bytes) {
  return size_workspace(__func__, check_dequantize, context, args, bytes);
}

serrate_error* serrate_dequantize(serrate_context* context, const serrate_dequantize_args* args, void* workspace,
                                  int64_t workspace_bytes, void* stream) {
  return run_operation(__func__, check_dequantize, context, args, workspace, workspace_bytes, stream);
}
