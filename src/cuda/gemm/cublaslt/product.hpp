// One product, as cuBLASLt sees it.
#pragma once

#include <vector>

#include "cuda/gemm/choice.hpp"
#include "cuda/gemm/cublaslt/library.hpp"

namespace serrate::cuda {

// It has no epilogue for scales, and need not wrap a sum that overflows as this library does.
inline bool cublaslt_may_run(const LinearProblem& problem) {
  return !problem.is_quantized() || (problem.is_exact() && problem.depth <= kMaxExactDepth);
}

// Whether its own epilogue covers the bias and the activation, so that no second pass is needed.
bool cublaslt_does_all(const LinearProblem& problem);

// Takes a problem after packing. Each algorithm that it gives or accepts fits the workspace and the addresses'
// alignment, and reduces in the type of the sums.
class CublasLtProduct {
 public:
  CublasLtProduct(const Context& context, const LinearProblem& problem);

  // Each returns false, with nothing enqueued, if cuBLASLt has no way to do it.
  bool run_first_pick(const Launch& launch, void* workspace);
  bool run(const Launch& launch, const Algorithm& algorithm, void* workspace);

  bool accepts(const Algorithm& algorithm);
  // cuBLASLt's own picks, best first.
  std::vector<Algorithm> picks(int most);
  std::vector<int32_t> algorithm_ids() const;
  // The values of one of an algorithm's capabilities; none if it has no such capability.
  std::vector<int32_t> capability(int32_t id, cublasLtMatmulAlgoCapAttributes_t which) const;

 private:
  template <class T>
  void set(cublasLtMatmulDescAttributes_t attribute, const T& value);
  void describe_operand(const InputMatrix& matrix, int64_t rows, cublasLtMatrixLayoutOpaque_t& layout);
  void set_epilogue(bool fuse);
  bool initialize(int32_t id, cublasLtMatmulAlgo_t& native) const;
  bool build(const Algorithm& algorithm, cublasLtMatmulAlgo_t& native);
  int ask_heuristic(cublasLtMatmulHeuristicResult_t* results, int most);
  bool enqueue(const Launch& launch, const cublasLtMatmulAlgo_t& native, void* workspace);

  const CublasLt& library_;
  const LinearProblem problem_;
  LinearProblem second_pass_;  // Its bias and activation are what cuBLASLt leaves undone.
  cublasComputeType_t compute_type_;
  cudaDataType_t sum_type_;
  cublasLtMatmulDescOpaque_t operation_{};
  cublasLtMatrixLayoutOpaque_t weight_{}, x_{}, out_{};
};

}  // namespace serrate::cuda
