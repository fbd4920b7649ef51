#include "cuda/elementwise/grid.cuh"
#include "cuda/elementwise/round.hpp"
#include "cuda/ptx/grid_order.cuh"

namespace serrate::cuda {
namespace {

template <class T>
__global__ void __launch_bounds__(kThreads) round_kernel(const __grid_constant__ RoundProblem problem) {
  constexpr int kPack = kPackOf<T>;
  const int64_t row_packets = ceil_div<int64_t>(problem.width, kPack);
  wait_for_prior_grid();
  let_next_grid_start();
  for (int64_t item = first_item(); item < problem.rows * row_packets; item += item_step()) {
    const int64_t row = problem.rows == 1 ? 0 : item / row_packets;
    const int64_t column = (item - row * row_packets) * kPack;
    const T* const x = problem.x.row<T>(row) + column;
    T* const out = problem.out.row<T>(row) + column;
    const auto count = static_cast<int>(lesser<int64_t>(problem.width - column, kPack));
    if (count == kPack && (reinterpret_cast<uint64_t>(x) | reinterpret_cast<uint64_t>(out)) % kPacketBytes == 0) {
      Packet packet = load_packet<Reuse::kNone>(x, true);
      T values[kPack];
      memcpy(values, &packet, sizeof packet);
#pragma unroll
      for (T& value : values) value = problem.rounding(value);
      memcpy(&packet, values, sizeof packet);
      store_aligned(out, packet);
    } else {
#pragma unroll 1
      for (int i = 0; i < count; ++i) out[i] = problem.rounding(x[i]);
    }
  }
}

}  // namespace

void round(const Launch& launch, const RoundProblem& problem) {
  const auto run = [&]<class T>(T) {
    launch_kernel<round_kernel<T>>(launch, grid_for(problem.rows * ceil_div<int64_t>(problem.width, kPackOf<T>)),
                                   problem);
  };
  if (problem.x.dtype == DType::kInt32) return run(int32_t{});
  if (problem.x.dtype == DType::kInt64) return run(int64_t{});
  with_float_type(problem.x.dtype, run);
}

}  // namespace serrate::cuda
