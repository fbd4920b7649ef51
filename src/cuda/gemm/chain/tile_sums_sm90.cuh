// A warp's 32 rows of a chain's tile, in the accumulators, and their way from and to global memory.
//
// The weights' rows are permuted as they are loaded. So a lane holds a run of eight neighbouring columns of each group,
// in four rows, and stores them without passing through shared memory.
#pragma once

#include "cuda/gemm/chain/schedule.hpp"
#include "cuda/gemm/runs.cuh"
#include "cuda/ptx/wgmma_sm90.cuh"

namespace serrate::cuda::chain {

// What the epilogue needs of one tile, in shared memory.
struct alignas(kPacketBytes) TileTerms {
  enum { kBias, kColumnScale, kNormScale, kNormBias, kCount };
  float of_columns[kCount][kChainColumns];
  float row_scale[kChainRows];
};

using ChainSums = float[2][kChainColumns / 2];

// Before the main loop, there are registers for all of the residual's loads at once.
__device__ __forceinline__ bool starts_from_residual(const FusedProduct& fused) {
  return fused.norm.residual.row_stride != 0 && !fused.product.is_quantized() &&
         fused.product.activation == Activation::kNone;
}

class TileSums {
 public:
  __device__ __forceinline__ TileSums(ChainSums& sums, const ChainStep& step, const ChainTile& tile,
                                      const TileTerms& terms)
      : sums_(sums),
        step_(step),
        problem_(step.fused.product),
        tile_(tile),
        terms_(terms),
        row_(tile.row_block * kChainRows + thread_index() / kWarpSize % 4 * 16 + thread_index() % kWarpSize / 4),
        groups_((1 << 2 * uniform(tile.units)) - 1) {}

  template <class T>
  __device__ __forceinline__ void start_from_residual() {
    with_float_or<T>(step_.fused.norm.dtype, [&]<class Element>(Element) {
      const Residual<Element> residual(*this);
      LoadedRun<Element> runs[kTileGroups][kRows];
#pragma unroll
      for (int i = 0; i < kTileGroups * kRows; ++i)
        runs[i / kRows][i % kRows] = residual.load(i % kRows, has(i / kRows) ? i / kRows : 0);
#pragma unroll
      for (int i = 0; i < kChainColumns; ++i) {
        const int group = i / kRun / kRows, row = i / kRun % kRows;
        at(row, group, i % kRun) = copy_of(runs[group][row][i % kRun]);
      }
    });
    pin(sums_[0]);
    pin(sums_[1]);
  }

 protected:
  static constexpr int kRows = 4;  // Of a lane.

  __device__ __forceinline__ static constexpr int below(int row) { return row / 2 * 64 + row % 2 * 8; }
  __device__ __forceinline__ bool exists(int row) const { return row_ + below(row) < rows_; }
  __device__ __forceinline__ bool has(int group) const { return (groups_ >> group & 1) != 0; }

  // Read anew for each tile, or what follows from it would hold registers through the main loop.
  __device__ __forceinline__ static int thread_index() {
    int index;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
    return index;
  }

  // A load or store takes neighbouring registers. Without a real copy, the compiler moves the accumulators about.
  __device__ __forceinline__ float copy_of(float value) const { return value * step_.one; }

  __device__ __forceinline__ float& at(int row, int group, int i) const {
    return sums_[row / 2][16 * group + i / 2 * 4 + row % 2 * 2 + i % 2];
  }

  // Calls body(values, row) for each run of a group.
  template <class Body>
  __device__ __forceinline__ void for_each_row(int group, const Body& body) const {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      Run values;
#pragma unroll
      for (int i = 0; i < kRun; ++i) values[i] = at(row, group, i);
      body(values, row);
#pragma unroll
      for (int i = 0; i < kRun; ++i) at(row, group, i) = values[i];
    }
  }

  template <class Body>
  __device__ __forceinline__ void for_each_group(const Body& body) const {
#pragma unroll
    for (int group = 0; group < kTileGroups; ++group) {
      if (has(group)) body(group);
    }
  }

  // Calls body(value, row) for each value.
  template <class Body>
  __device__ __forceinline__ void for_each_value(const Body& body) const {
#pragma unroll
    for (int i = 0; i < kChainColumns; ++i) body(at(i % kRows, i / kRows / kRun, i / kRows % kRun), i % kRows);
  }

  template <class Body>
  __device__ __forceinline__ void for_each_value_of(int group, const Body& body) const {
#pragma unroll
    for (int i = 0; i < kRun * kRows; ++i) body(at(i / kRun, group, i % kRun), i / kRun);
  }

  // Sets each value of a group to body(value, row, a's term, b's term).
  template <class Body>
  __device__ __forceinline__ void with_terms(int group, int a, int b, const Body& body) const {
    using Terms = Vector<float, kRun>;
    const int index = group * kGroupColumns / kRun + quad_lane_;
    const Terms of_a = reinterpret_cast<const Terms*>(terms_.of_columns[a])[index];
    const Terms of_b = reinterpret_cast<const Terms*>(terms_.of_columns[b])[index];
#pragma unroll
    for (int i = 0; i < kRun * kRows; ++i) {
      float& value = at(i % kRows, group, i / kRows);
      value = body(value, i % kRows, of_a.values[i / kRows], of_b.values[i / kRows]);
    }
  }

  // Where the lane's runs of a matrix lie.
  struct Places {
    char* start;
    uint32_t row_bytes;
    int size;

    __device__ __forceinline__ Places(const TileSums& tile, const void* data, int64_t row_stride, int element_bytes,
                                      int row)
        : start(settled(static_cast<char*>(const_cast<void*>(data)) +
                        (row * row_stride + tile.quad_lane_ * tile.step_.run_stride()) * element_bytes)),
          row_bytes(static_cast<uint32_t>(row_stride) * element_bytes),
          size(element_bytes) {}
    __device__ __forceinline__ char* at(int rows_below, uint32_t column) const {
      return start + column * size + uint64_t{row_bytes} * rows_below;
    }
  };

  __device__ __forceinline__ Places places_in(const OutputRows& matrix, int size) const {
    return {*this, matrix.data, matrix.row_stride, size, row_};
  }

  template <class Element>
  __device__ __forceinline__ void store_group(const Places& places, int group, uint32_t column) const {
    for_each_row(group, [&](const Run& values, int row) {
      const auto run =
          Vector<float, kRun>::of([&](int i) { return sizeof(Element) == 4 ? copy_of(values[i]) : values[i]; });
      store_if(exists(row), reinterpret_cast<Element*>(places.at(below(row), column)), run.values);
    });
  }

  __device__ __forceinline__ void clear_unused_groups() const {
    if (groups_ == (1 << kTileGroups) - 1) return;
#pragma unroll
    for (int group = 1; group < kTileGroups; ++group) {
      if (!has(group)) for_each_value_of(group, [](float& value, int) { value = 0; });
    }
  }

  // Rows past the end repeat another.
  template <class Element>
  struct Residual {
    const TileSums& tile;
    Places places;

    __device__ __forceinline__ explicit Residual(const TileSums& of)
        : tile(of),
          places(of, of.step_.fused.norm.residual.data, of.step_.fused.norm.residual.row_stride, sizeof(Element),
                 min(of.row_, of.rows_ - 1)) {}
    __device__ __forceinline__ LoadedRun<Element> load(int row, int group) const {
      return LoadedRun<Element>::from(
          reinterpret_cast<Element*>(places.at(tile.exists(row) ? below(row) : 0, tile.tile_.columns[group])));
    }
  };

  // The accumulators leave registers for few loads at once.
  template <class Element>
  __device__ __forceinline__ void add_residual(Element) {
    constexpr int kAtOnce = 2 * kRows / sizeof(Element);
    const Residual<Element> residual(*this);
    for_each_group([&](int group) {
#pragma unroll
      for (int first = 0; first < kRows; first += kAtOnce) {
        LoadedRun<Element> runs[kAtOnce];
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) runs[i] = residual.load(first + i, group);
#pragma unroll
        for (int i = 0; i < kAtOnce * kRun; ++i) at(first + i / kRun, group, i % kRun) += runs[i / kRun][i % kRun];
      }
    });
  }

  template <class T>
  __device__ __forceinline__ void store(const OutputRows& matrix, DType dtype) const {
    if (matrix.row_stride == 0) return;
    with_float_or<T>(dtype, [&]<class Element>(Element) {
      const Places places = places_in(matrix, sizeof(Element));
      for_each_group([&](int group) { store_group<Element>(places, group, tile_.columns[group]); });
    });
  }

  ChainSums& sums_;
  const ChainStep& step_;
  const LinearProblem& problem_;
  const ChainTile& tile_;
  const TileTerms& terms_;
  const int row_;  // The lane's first.
  const int rows_ = static_cast<int>(problem_.rows), quad_lane_ = thread_index() % 4;
  uint32_t groups_;  // A bit for each that holds results.
};

}  // namespace serrate::cuda::chain
