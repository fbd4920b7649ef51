#include "cuda/attention/forward/hopper_sm90.cuh"

namespace serrate::cuda {

template void launch_hopper<DType::kFloat16, HopperFamily::kWide>(const Launch&, const AttentionCall&, int64_t);
template void launch_hopper<DType::kBFloat16, HopperFamily::kWide>(const Launch&, const AttentionCall&, int64_t);

}  // namespace serrate::cuda
