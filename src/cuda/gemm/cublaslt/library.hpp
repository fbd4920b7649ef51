// cuBLASLt, opened when it is first needed and never closed.
#pragma once

#include <cublasLt.h>

#include "core/context.hpp"

namespace serrate::cuda {

// clang-format off
#define SERRATE_CUBLASLT_ENTRIES(entry)                                     \
  entry(create, cublasLtCreate)                                             \
  entry(version, cublasLtGetVersion)                                        \
  entry(status_text, cublasLtGetStatusString)                               \
  entry(init_operation, cublasLtMatmulDescInit_internal)                    \
  entry(set_operation, cublasLtMatmulDescSetAttribute)                      \
  entry(init_layout, cublasLtMatrixLayoutInit_internal)                     \
  entry(init_preference, cublasLtMatmulPreferenceInit_internal)             \
  entry(set_preference, cublasLtMatmulPreferenceSetAttribute)               \
  entry(heuristic, cublasLtMatmulAlgoGetHeuristic)                          \
  entry(algorithm_ids, cublasLtMatmulAlgoGetIds)                            \
  entry(init_algorithm, cublasLtMatmulAlgoInit)                             \
  entry(check_algorithm, cublasLtMatmulAlgoCheck)                           \
  entry(get_capability, cublasLtMatmulAlgoCapGetAttribute)                  \
  entry(get_setting, cublasLtMatmulAlgoConfigGetAttribute)                  \
  entry(set_setting, cublasLtMatmulAlgoConfigSetAttribute)                  \
  entry(matmul, cublasLtMatmul)
// clang-format on

struct CublasLt {
#define SERRATE_DECLARE(name, symbol) decltype(&symbol) name = nullptr;
  SERRATE_CUBLASLT_ENTRIES(SERRATE_DECLARE)
#undef SERRATE_DECLARE
  cublasLtHandle_t handle = nullptr;

  // `action` completes "cuBLASLt failed to ...".
  void check(cublasStatus_t status, const char* action) const;
};

// With a handle for the context's device, which is current. Throws an Error that lists where it looked.
const CublasLt& open_cublaslt(const Context& context);

}  // namespace serrate::cuda
