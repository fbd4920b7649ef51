#include "cuda/attention/forward/portable.cuh"

namespace serrate::cuda {

template void launch_portable<DType::kFloat16>(const Launch&, const AttentionCall&, int64_t);

}  // namespace serrate::cuda
