#include "cuda/attention/backward/hopper_sm90.cuh"

namespace serrate::cuda::backward {

template void launch_hopper<DType::kFloat16>(const Launch&, const BackwardCall&, int64_t);

}  // namespace serrate::cuda::backward
