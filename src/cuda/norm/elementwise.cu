// Elementwise passes: a thread takes one packet at a time.
#include "cuda/device/grid_order.cuh"
#include "cuda/device/warp.cuh"
#include "cuda/norm/elementwise.hpp"
#include "cuda/norm/packet.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

constexpr int kThreads = 256;

Grid grid_for(int64_t threads) {
  return {dim3(lesser<int64_t>(ceil_div<int64_t>(threads, kThreads), INT32_MAX)), kThreads};
}

__device__ __forceinline__ int64_t first_item() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }
__device__ __forceinline__ int64_t item_step() { return int64_t{gridDim.x} * kThreads; }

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

template <class T>
__global__ void __launch_bounds__(kThreads) gate_kernel(const GateProblem problem) {
  constexpr int kPack = kPackOf<T>;
  wait_for_prior_grid();
  let_next_grid_start();
  for (int64_t first = first_item() * kPack; first < problem.count; first += item_step() * kPack) {
    T* const address = static_cast<T*>(problem.values) + first;
    const Packet values = load_packet<Reuse::kNone>(address, true);
    const Packet gates = load_packet<Reuse::kNone>(static_cast<const T*>(problem.gates) + first, true);
    RealOf<T> products[kPack];
#pragma unroll
    for (int i = 0; i < kPack; ++i) products[i] = element_of<T>(values, i) * element_of<T>(gates, i);
    store_aligned(address, packet_of<T>(products));
  }
}

// Each lane tests a row, and then the warp clears those that are padding.
__global__ void __launch_bounds__(kThreads) zero_padding_kernel(const __grid_constant__ ZeroPaddingProblem problem) {
  const int64_t row_bytes = problem.width * size_of(problem.out.dtype);
  wait_for_prior_grid();
  let_next_grid_start();
  for (int64_t first = first_item() - lane_index(); first < problem.rows; first += item_step()) {
    const int64_t own = first + lane_index();
    for (uint32_t rows = __ballot_sync(kAllLanes, own < problem.rows && problem.is_padding(own)); rows != 0;
         rows &= rows - 1) {
      auto* const row = static_cast<char*>(problem.out.address(first + __ffs(static_cast<int>(rows)) - 1));
      if ((reinterpret_cast<uint64_t>(row) | row_bytes) % kPacketBytes == 0) {
        for (int64_t i = lane_index(); i < row_bytes / kPacketBytes; i += kWarpSize)
          store_aligned(row + i * kPacketBytes, Packet{});
      } else {
        for (int64_t i = lane_index(); i < row_bytes / 2; i += kWarpSize) reinterpret_cast<uint16_t*>(row)[i] = 0;
      }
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

void apply_gate(const Launch& launch, const GateProblem& problem) {
  with_float_type(problem.dtype, [&]<class T>(T) {
    launch_kernel<gate_kernel<T>>(launch, grid_for(ceil_div<int64_t>(problem.count, kPackOf<T>)), problem);
  });
}

void zero_padding(const Launch& launch, const ZeroPaddingProblem& problem) {
  launch_kernel<zero_padding_kernel>(launch, grid_for(problem.rows), problem);
}

}  // namespace serrate::cuda
