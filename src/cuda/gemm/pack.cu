// Copies an operand that the products cannot read as it lies.
#include "cuda/gemm/kernels.hpp"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {

namespace {

constexpr int kThreads = 256;
constexpr int64_t kMostBlocks = 1 << 30;

// A tile of 64 rows by 64 bytes goes through shared memory, so both sides run along their contiguous axis.
template <class T>
__global__ __launch_bounds__(kThreads) void pack_kernel(InputMatrix from, int64_t rows, int64_t depth, uint8_t* to) {
  constexpr int kRows = 64;
  constexpr int kDepth = 64 / sizeof(T);
  __shared__ uint32_t tile[kRows][17];
  const int64_t row_bytes = round_up<int64_t>(depth * sizeof(T), kPacketBytes);
  const int64_t across = ceil_div<int64_t>(depth, kDepth);
  const bool down_rows = from.row_stride < from.column_stride;
  wait_for_prior_grid();
  let_next_grid_start();
  for (int64_t index = blockIdx.x; index < across * ceil_div<int64_t>(rows, kRows); index += gridDim.x) {
    const int64_t first_row = index / across * kRows;
    const int64_t first = index % across * kDepth;
    constexpr int kEach = kRows * kDepth / kThreads;
    const int row = down_rows ? threadIdx.x % kRows : threadIdx.x / kDepth;
    const int k = down_rows ? threadIdx.x / kRows : threadIdx.x % kDepth;
    const int row_step = down_rows ? 0 : kThreads / kDepth;
    const int k_step = down_rows ? kThreads / kRows : 0;
    const int rows_left = static_cast<int>(lesser<int64_t>(rows - first_row, kRows));
    const int depth_left = static_cast<int>(lesser<int64_t>(depth - first, kDepth));
    const T* source =
        static_cast<const T*>(from.data) + (first_row + row) * from.row_stride + (first + k) * from.column_stride;
    const int64_t step = row_step * from.row_stride + k_step * from.column_stride;
    T values[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i)
      values[i] = row + i * row_step < rows_left && k + i * k_step < depth_left ? source[i * step] : T{};
#pragma unroll
    for (int i = 0; i < kEach; ++i) reinterpret_cast<T*>(tile[row + i * row_step])[k + i * k_step] = values[i];
    __syncthreads();
    const uint32_t* words = tile[threadIdx.x / 4] + threadIdx.x % 4 * 4;
    const int64_t byte = first * sizeof(T) + threadIdx.x % 4 * kPacketBytes;
    if (threadIdx.x / 4 < rows_left && byte < row_bytes) {
      *reinterpret_cast<uint4*>(to + (first_row + threadIdx.x / 4) * row_bytes + byte) = {words[0], words[1], words[2],
                                                                                          words[3]};
    }
    __syncthreads();
  }
}

template <class T>
void launch_pack(const Launch& launch, const InputMatrix& from, int64_t rows, int64_t depth, void* to) {
  const int64_t tiles = ceil_div<int64_t>(rows, 64) * ceil_div<int64_t>(depth * sizeof(T), 64);
  launch_kernel<pack_kernel<T>>(launch, {dim3(lesser(tiles, kMostBlocks)), kThreads}, from, rows, depth,
                                static_cast<uint8_t*>(to));
}

}  // namespace

void pack_rows(const Launch& launch, DType dtype, const InputMatrix& from, int64_t rows, int64_t depth, void* to) {
  if (size_of(dtype) == 1) return launch_pack<uint8_t>(launch, from, rows, depth, to);
  if (size_of(dtype) == 2) return launch_pack<uint16_t>(launch, from, rows, depth, to);
  launch_pack<uint32_t>(launch, from, rows, depth, to);
}

}  // namespace serrate::cuda
