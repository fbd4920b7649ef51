// cuBLASLt is column-major, so it computes the transpose: weight * transpose(x), with the weight as its A.
#include "cuda/gemm/cublaslt/product.hpp"

#include <algorithm>

#include "cuda/gemm/layout.hpp"
#include "cuda/gemm/linear.hpp"

namespace serrate::cuda {
namespace {

static_assert(int{kId} == CUBLASLT_ALGO_CONFIG_ID && int{kClusterShape} == CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID);

cudaDataType_t cuda_type(DType dtype) {
  switch (dtype) {
    case DType::kFloat16:
      return CUDA_R_16F;
    case DType::kBFloat16:
      return CUDA_R_16BF;
    case DType::kInt8:
      return CUDA_R_8I;
    case DType::kInt32:
      return CUDA_R_32I;
    default:
      return CUDA_R_32F;
  }
}

// The shapes are 16 bits wide, and the other settings 32. The host is little-endian.
size_t bytes_of(int setting) { return setting >= kInnerShape ? sizeof(uint16_t) : sizeof(int32_t); }

bool fuses_bias(const LinearProblem& problem) {
  return !problem.bias || (problem.bias.dtype == problem.out_dtype && problem.bias.stride == 1);
}

// Its ReLU turns NaN into 0 in some kernels. Its GELU is the tanh form, with an approximate tanh that only bfloat16 is
// coarse enough to hide.
bool fuses_activation(const LinearProblem& problem) {
  return problem.activation == Activation::kNone ||
         (problem.activation == Activation::kGeluTanh && problem.dtype == DType::kBFloat16);
}

}  // namespace

bool cublaslt_does_all(const LinearProblem& problem) { return fuses_bias(problem) && fuses_activation(problem); }

CublasLtProduct::CublasLtProduct(const Context& context, const LinearProblem& problem)
    : library_(open_cublaslt(context)),
      problem_(problem),
      compute_type_(problem.is_int8()                                        ? CUBLAS_COMPUTE_32I
                    : problem.allow_tf32 && problem.dtype == DType::kFloat32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                             : CUBLAS_COMPUTE_32F),
      sum_type_(problem.is_int8() ? CUDA_R_32I : CUDA_R_32F) {
  library_.check(library_.init_operation(&operation_, sizeof operation_, compute_type_, sum_type_),
                 "describe a product");
  describe_operand(problem.weight, problem.columns, weight_);
  describe_operand(problem.x, problem.rows, x_);
  library_.check(library_.init_layout(&out_, sizeof out_, cuda_type(problem.out_dtype), problem.columns, problem.rows,
                                      problem.out.row_stride),
                 "describe the output");
  const bool weight_has_rows = layout_of(problem.weight, problem.columns, problem.depth) == Layout::kRows;
  const bool x_has_rows = layout_of(problem.x, problem.rows, problem.depth) == Layout::kRows;
  set(CUBLASLT_MATMUL_DESC_TRANSA, weight_has_rows ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(CUBLASLT_MATMUL_DESC_TRANSB, x_has_rows ? CUBLAS_OP_N : CUBLAS_OP_T);
  set_epilogue(fuses_bias(problem));
}

template <class T>
void CublasLtProduct::set(cublasLtMatmulDescAttributes_t attribute, const T& value) {
  library_.check(library_.set_operation(&operation_, attribute, &value, sizeof value), "describe a product");
}

void CublasLtProduct::describe_operand(const InputMatrix& matrix, int64_t rows, cublasLtMatrixLayoutOpaque_t& layout) {
  const int64_t depth = problem_.depth;
  const cudaDataType_t type = cuda_type(problem_.dtype);
  library_.check(layout_of(matrix, rows, depth) == Layout::kRows
                     ? library_.init_layout(&layout, sizeof layout, type, depth, rows, matrix.row_stride)
                     : library_.init_layout(&layout, sizeof layout, type, rows, depth, matrix.column_stride),
                 "describe an operand");
}

void CublasLtProduct::set_epilogue(bool fuse) {
  second_pass_ = problem_;
  uint32_t epilogue = 0;
  if (fuse && problem_.bias) {
    epilogue |= CUBLASLT_EPILOGUE_BIAS;
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, problem_.bias.data);
    second_pass_.bias = {};
  }
  if (fuse && problem_.activation != Activation::kNone && fuses_activation(problem_)) {
    epilogue |= CUBLASLT_EPILOGUE_GELU;
    second_pass_.activation = Activation::kNone;
  }
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue == 0 ? uint32_t{CUBLASLT_EPILOGUE_DEFAULT} : epilogue);
}

int CublasLtProduct::ask_heuristic(cublasLtMatmulHeuristicResult_t* results, int most) {
  cublasLtMatmulPreferenceOpaque_t preference{};
  library_.check(library_.init_preference(&preference, sizeof preference), "describe a preference");
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    library_.check(library_.set_preference(&preference, attribute, &value, sizeof value), "describe a preference");
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kCublasLtWorkspaceBytes});
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto attribute :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    prefer(attribute, alignment_of(problem_));
  }
  int found = 0;
  const cublasStatus_t status =
      library_.heuristic(library_.handle, &operation_, &weight_, &x_, &out_, &out_, &preference, most, results, &found);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return 0;
  library_.check(status, "choose an algorithm");
  return found;
}

std::vector<Algorithm> CublasLtProduct::picks(int most) {
  std::vector<cublasLtMatmulHeuristicResult_t> results(most);
  std::vector<Algorithm> algorithms(ask_heuristic(results.data(), most));
  size_t written = 0;
  for (size_t i = 0; i < algorithms.size(); ++i) {
    for (int setting = 0; setting < kSettings; ++setting) {
      library_.check(library_.get_setting(&results[i].algo, static_cast<cublasLtMatmulAlgoConfigAttributes_t>(setting),
                                          &algorithms[i][setting], bytes_of(setting), &written),
                     "describe an algorithm");
    }
  }
  return algorithms;
}

std::vector<int32_t> CublasLtProduct::algorithm_ids() const {
  const cudaDataType_t in = cuda_type(problem_.dtype);
  const cudaDataType_t out = cuda_type(problem_.out_dtype);
  std::vector<int32_t> ids(256);
  int found = 0;
  library_.algorithm_ids(library_.handle, compute_type_, sum_type_, in, in, out, out, static_cast<int>(ids.size()),
                         ids.data(), &found);
  ids.resize(found);
  return ids;
}

std::vector<int32_t> CublasLtProduct::capability(int32_t id, cublasLtMatmulAlgoCapAttributes_t which) const {
  cublasLtMatmulAlgo_t native;
  if (!initialize(id, native)) return {};
  size_t bytes = sizeof(int32_t);
  if (which == CUBLASLT_ALGO_CAP_TILE_IDS || which == CUBLASLT_ALGO_CAP_STAGES_IDS) {
    library_.get_capability(&native, which, nullptr, 0, &bytes);
  }
  std::vector<int32_t> values(bytes / sizeof(int32_t));
  if (library_.get_capability(&native, which, values.data(), bytes, &bytes) != CUBLAS_STATUS_SUCCESS) return {};
  return values;
}

bool CublasLtProduct::initialize(int32_t id, cublasLtMatmulAlgo_t& native) const {
  const cudaDataType_t in = cuda_type(problem_.dtype);
  const cudaDataType_t out = cuda_type(problem_.out_dtype);
  return library_.init_algorithm(library_.handle, compute_type_, sum_type_, in, in, out, out, id, &native) ==
         CUBLAS_STATUS_SUCCESS;
}

bool CublasLtProduct::build(const Algorithm& algorithm, cublasLtMatmulAlgo_t& native) {
  // The heuristic may give a negative split, which is undocumented, and which a tuning file cannot hold.
  if (std::ranges::min(algorithm) < 0) return false;
  // cuBLASLt 13.1 accepts this one for int8 with 32 rows, and its 64 x 64 tile then leaves the tensors.
  constexpr int32_t kUnboundedInt8 = 20;
  if (problem_.is_int8() && algorithm[kId] == kUnboundedInt8) return false;
  const bool is_split = algorithm[kSplitK] > 1;
  if (algorithm[kReduction] != CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE &&
      (is_split || algorithm[kReduction] != CUBLASLT_REDUCTION_SCHEME_NONE)) {
    return false;
  }
  if (!initialize(algorithm[kId], native)) return false;
  for (int setting = kId + 1; setting < kSettings; ++setting) {
    if (library_.set_setting(&native, static_cast<cublasLtMatmulAlgoConfigAttributes_t>(setting), &algorithm[setting],
                             bytes_of(setting)) != CUBLAS_STATUS_SUCCESS) {
      return false;
    }
  }
  cublasLtMatmulHeuristicResult_t result{};
  if (library_.check_algorithm(library_.handle, &operation_, &weight_, &x_, &out_, &out_, &native, &result) !=
          CUBLAS_STATUS_SUCCESS ||
      result.workspaceSize > kCublasLtWorkspaceBytes) {
    return false;
  }
  // That check does not see the addresses.
  for (const auto which : {CUBLASLT_ALGO_CAP_MIN_ALIGNMENT_A_BYTES, CUBLASLT_ALGO_CAP_MIN_ALIGNMENT_B_BYTES,
                           CUBLASLT_ALGO_CAP_MIN_ALIGNMENT_C_BYTES, CUBLASLT_ALGO_CAP_MIN_ALIGNMENT_D_BYTES}) {
    int32_t needed = kPacketBytes;  // If it does not say.
    size_t written = 0;
    library_.get_capability(&native, which, &needed, sizeof needed, &written);
    if (needed > alignment_of(problem_)) return false;
  }
  return true;
}

bool CublasLtProduct::accepts(const Algorithm& algorithm) {
  cublasLtMatmulAlgo_t native;
  return build(algorithm, native);
}

bool CublasLtProduct::run(const Launch& launch, const Algorithm& algorithm, void* workspace) {
  cublasLtMatmulAlgo_t native;
  return build(algorithm, native) && enqueue(launch, native, workspace);
}

bool CublasLtProduct::run_first_pick(const Launch& launch, void* workspace) {
  cublasLtMatmulHeuristicResult_t pick{};
  if (ask_heuristic(&pick, 1) > 0 && enqueue(launch, pick.algo, workspace)) return true;
  set_epilogue(false);
  return ask_heuristic(&pick, 1) > 0 && enqueue(launch, pick.algo, workspace);
}

bool CublasLtProduct::enqueue(const Launch& launch, const cublasLtMatmulAlgo_t& native, void* workspace) {
  const int32_t integer_one = 1;
  const float float_one = 1;
  const int32_t zero = 0;
  const void* one = problem_.is_int8() ? static_cast<const void*>(&integer_one) : &float_one;
  const cublasStatus_t status =
      library_.matmul(library_.handle, &operation_, one, problem_.weight.data, &weight_, problem_.x.data, &x_, &zero,
                      problem_.out.data, &out_, problem_.out.data, &out_, &native, workspace, kCublasLtWorkspaceBytes,
                      static_cast<cudaStream_t>(launch.stream));
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return false;
  library_.check(status, "multiply");
  if (second_pass_.bias || second_pass_.activation != Activation::kNone) {
    finish_sums(launch, second_pass_, problem_.out_dtype, {problem_.out.data, problem_.out.row_stride});
  }
  return true;
}

}  // namespace serrate::cuda
