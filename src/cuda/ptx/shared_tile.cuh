#pragma once

#include <cstdint>

namespace serrate::cuda {

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// The layout of a row-major tile in shared memory that TMA writes, and that wgmma and ldmatrix read without bank
// conflicts: panels of 128 or 64 bytes a row, whose 16-byte chunks are swizzled by row. Align a tile to 1024 bytes.
template <int kRowCount, int kRowBytes>
struct SharedTile {
  static_assert(kRowCount % 8 == 0 && kRowBytes % 64 == 0);
  static constexpr int kRows = kRowCount;
  static constexpr int kSwizzleBytes = kRowBytes % 128 == 0 ? 128 : 64;
  static constexpr int kPanelChunks = kSwizzleBytes / 16;
  static constexpr int kPanels = kRowBytes / kSwizzleBytes;
  static constexpr int kPanelBytes = kRows * kSwizzleBytes;
  static constexpr int kBytes = kRows * kRowBytes;

  // The byte offset of a row's 16-byte chunk.
  __host__ __device__ static constexpr uint32_t offset(uint32_t row, uint32_t chunk) {
    const uint32_t swizzle = kSwizzleBytes == 128 ? row % 8 : row / 2 % 4;
    return chunk / kPanelChunks * kPanelBytes + row * kSwizzleBytes + (chunk % kPanelChunks ^ swizzle) * 16;
  }

  // From offset(row, 0 or 1) to the same place `rows` (a multiple of 8) down and `steps` times 32 bytes along.
  // With constant arguments this needs four registers at most, however many places are read.
  __host__ __device__ static constexpr uint32_t advance(uint32_t start, uint32_t rows, uint32_t steps) {
    constexpr uint32_t kPanelSteps = kSwizzleBytes / 32;
    return (start ^ (steps % kPanelSteps * 32)) + steps / kPanelSteps * kPanelBytes + rows * kSwizzleBytes;
  }
};

}  // namespace serrate::cuda
