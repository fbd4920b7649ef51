#include "cuda/attention_backward/hopper_sm90.cuh"

namespace serrate::cuda::backward {

void launch_hopper(const Launch& launch, const BackwardCall& call, int64_t most_items) {
  with_width<64, kMaxHeadDim>(call.problem.forward, [&](auto width) {
    if (call.problem.forward.dtype == DType::kFloat16) {
      launch_hopper_config<HopperConfig<Half, width()>>(launch, call, most_items);
    } else {
      launch_hopper_config<HopperConfig<BFloat16, width()>>(launch, call, most_items);
    }
  });
}

}  // namespace serrate::cuda::backward
