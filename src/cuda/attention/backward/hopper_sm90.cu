#include "cuda/attention/backward/hopper_sm90.cuh"

namespace serrate::cuda::backward {
namespace {

template <class T>
void launch_typed(const Launch& launch, const BackwardCall& call, int64_t most_items) {
  with_width<64, kMaxHeadDim>(call.problem.forward, [&](auto width) {
    if (call.drops) return launch_hopper_config<HopperConfig<T, width(), true>>(launch, call, most_items);
    launch_hopper_config<HopperConfig<T, width(), false>>(launch, call, most_items);
  });
}

}  // namespace

void launch_hopper(const Launch& launch, const BackwardCall& call, int64_t most_items) {
  call.problem.forward.dtype == DType::kFloat16 ? launch_typed<Half>(launch, call, most_items)
                                                : launch_typed<BFloat16>(launch, call, most_items);
}

}  // namespace serrate::cuda::backward
