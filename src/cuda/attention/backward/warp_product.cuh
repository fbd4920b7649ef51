// Products of tiles in shared memory by one warp, with mma.sync. Float32 is split into planes as it is read.
#pragma once

#include "cuda/attention/common/accumulator.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/ptx/shared_tile.cuh"

namespace serrate::cuda::backward {

// Row-major. The 16 bytes after each row keep reads along rows and down them clear of bank conflicts.
template <class T, int kRows, int kColumns>
struct alignas(16) PaddedTile {
  T rows[kRows][kColumns + 16 / sizeof(T)];
};

// An operand that starts at `first`, and whose summed axis runs down the rows, or else along them.
template <class T, int kStride, bool kDown>
struct Operand {
  static constexpr int kPlanes = std::is_same_v<T, float> ? kFloatPlanes : 1;
  const T* first;

  // Loads 16x16 elements as the A operand of mma.cuh, or as two B operands.
  template <bool kIsB>
  __device__ __forceinline__ void load(uint32_t (&words)[kPlanes][4], int outer, int depth) const {
    const auto corner = [&](int matrix) {
      return at(outer + 8 * (kIsB ? matrix / 2 : matrix % 2), depth + 8 * (kIsB ? matrix % 2 : matrix / 2));
    };
    if constexpr (std::is_same_v<T, float>) {
#pragma unroll
      for (int matrix = 0; matrix < 4; ++matrix) {
        const float* own = first + corner(matrix) + at(lane_index() / 4, lane_column());
        float2 pair = kDown ? float2{own[0], own[kStride]} : *reinterpret_cast<const float2*>(own);
#pragma unroll
        for (int plane = 0; plane < kPlanes; ++plane) words[plane][matrix] = peel_plane(pair.x, pair.y);
      }
    } else {
      const uint32_t address = shared_address(first) + 2 * (corner(lane_index() / 8) + lane_index() % 8 * kStride);
      kDown ? load_matrices_transposed(words[0], address) : load_matrices(words[0], address);
    }
  }

 private:
  __device__ __forceinline__ static int at(int outer, int depth) {
    return kDown ? depth * kStride + outer : outer * kStride + depth;
  }
};

template <class T, int kRows, int kColumns>
__device__ __forceinline__ auto along_rows(const PaddedTile<T, kRows, kColumns>& tile, int row, int column = 0) {
  return Operand<T, sizeof tile.rows[0] / sizeof(T), false>{&tile.rows[row][column]};
}

template <class T, int kRows, int kColumns>
__device__ __forceinline__ auto down_rows(const PaddedTile<T, kRows, kColumns>& tile, int row, int column) {
  return Operand<T, sizeof tile.rows[0] / sizeof(T), true>{&tile.rows[row][column]};
}

// mma_planes(), with the leading planes' product summed apart as well. Its terms have 16 bits, so the tensor cores
// hardly truncate it. The weights are not normalised here, as they are in the forward pass, so their errors add up.
__device__ __forceinline__ void add_planes(float* sums, const uint32_t (&a)[kFloatPlanes][4],
                                           const uint32_t (&b)[kFloatPlanes][4], int first, bool exact) {
  float parts[2][4] = {};
#pragma unroll
  for (int order = kFloatPlanes - 1; order >= 0; --order) {
    if (order == 2 && !exact) continue;
#pragma unroll
    for (int i = 0; i <= order; ++i)
      mma<BFloat16>(parts[order > 0], a[i], b[order - i][first], b[order - i][first + 1]);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) sums[i] += parts[0][i] + parts[1][i];
}

// sums += a * b, over `depth` rounded up to 16. Float32 is `exact`, or has 16 bits.
template <class T, int kUnrolled, int kCount, class A, class B>
__device__ __forceinline__ void add_product(float (&sums)[kCount], A a, B b, int depth, bool exact) {
#pragma unroll kUnrolled
  for (int done = 0; done < depth; done += 16) {
    uint32_t left[A::kPlanes][4];
    a.template load<false>(left, 0, done);
#pragma unroll
    for (int pair = 0; pair < kCount / 8; ++pair) {
      uint32_t right[B::kPlanes][4];
      b.template load<true>(right, 16 * pair, done);
#pragma unroll
      for (int tile = 0; tile < 2; ++tile) {
        if constexpr (std::is_same_v<T, float>) {
          add_planes(&sums[8 * pair + 4 * tile], left, right, 2 * tile, exact);
        } else {
          mma<T>(&sums[8 * pair + 4 * tile], left[0], right[0][2 * tile], right[0][2 * tile + 1]);
        }
      }
    }
  }
}

// Writes a warp's accumulators to the strip of a tile that starts at `row` and `column`.
template <class T, int kRows, int kColumns, int kCount>
__device__ __forceinline__ void put_strip(PaddedTile<T, kRows, kColumns>& tile, int row, int column,
                                          const float (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; i += 2) {
    T* pair = &tile.rows[row + lane_index() / 4 + 8 * row_of(i)][column + lane_column() + column_of(i)];
    if constexpr (std::is_same_v<T, float>) {
      *reinterpret_cast<float2*>(pair) = {values[i], values[i + 1]};
    } else {
      *reinterpret_cast<uint32_t*>(pair) = pack_pair<T>(values[i], values[i + 1]);
    }
  }
}

}  // namespace serrate::cuda::backward
