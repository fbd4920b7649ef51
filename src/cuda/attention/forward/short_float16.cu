#include "cuda/attention/forward/short.cuh"

namespace serrate::cuda {

template void launch_short<DType::kFloat16>(const Launch&, const AttentionCall&);

}  // namespace serrate::cuda
