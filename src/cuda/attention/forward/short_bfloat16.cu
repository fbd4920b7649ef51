#include "cuda/attention/forward/short.cuh"

namespace serrate::cuda {

template void launch_short<DType::kBFloat16>(const Launch&, const AttentionCall&);

}  // namespace serrate::cuda
