// The Hopper GEMM's epilogue for a linear layer: scales, bias and activation.
#pragma once

#include "cuda/gemm/epilogue.cuh"
#include "cuda/gemm/warp_store_sm90.cuh"
#include "cuda/ptx/wgmma_sm90.cuh"

namespace serrate::cuda {

struct alignas(16) PairTerms : ColumnTerms<2> {};

template <class C>
struct LinearEpilogue {
  struct Shared {
    PairTerms terms[C::kColumns / 2];
    Ring<1> ring;
  };
  class Warp;

  CUtensorMap map;
  LinearProblem problem;
  bool has_map;  // False for an output that TMA cannot address.

  __device__ __forceinline__ void initialize(Shared& shared) const {
    if (has_map) prefetch_map(map);
    shared.ring.full[0].initialize(kWarpSize);  // Each lane arrives for the terms that it stored.
    shared.ring.empty[0].initialize(C::kConsumerWarps);
  }

  // Puts each tile's column scales and bias in shared memory.
  template <class Scheduler>
  __device__ __forceinline__ void assist(Shared& shared, const Scheduler& scheduler, int cluster) const {
    if (problem.is_exact()) return;
    RingCursor<1> at;
    scheduler.for_each_tile(cluster, [&](const auto& tile) {
      PairTerms terms[C::kColumns / kSubtileColumns];
#pragma unroll
      for (int i = 0; i < C::kColumns / kSubtileColumns; ++i) {
        terms[i].load(problem, tile.column + i * kSubtileColumns + 2 * lane_index());
      }
      shared.ring.wait_empty(at);
#pragma unroll
      for (int i = 0; i < C::kColumns / kSubtileColumns; ++i) shared.terms[i * kWarpSize + lane_index()] = terms[i];
      shared.ring.full[0].arrive();
      at.advance();
    });
  }
};

template <class C>
class LinearEpilogue<C>::Warp {
 public:
  __device__ __forceinline__ Warp(const LinearEpilogue& epilogue, Shared& shared, WarpStore store, int first_row)
      : epilogue_(epilogue), problem_(epilogue.problem), shared_(shared), store_(store), first_row_(first_row) {}

  // The main loop hides the wait for the rows' scales.
  template <class Tile>
  __device__ __forceinline__ void begin(const Tile& tile) {
    row_ = tile.row + first_row_;
    if constexpr (kIsQuantized) {
      row_scales_[0] = row_scale_of(problem_, row_ + lane_index() / 4);
      row_scales_[1] = row_scale_of(problem_, row_ + lane_index() / 4 + 8);
    }
  }

  template <class Sums, class Tile>
  __device__ __forceinline__ void write(const Sums& sums, const Tile& tile) {
    if (!problem_.is_exact()) shared_.ring.wait_full(terms_at_);
    if (row_ < problem_.rows) write_rows(sums, tile.column);
    __syncwarp();
    if (!problem_.is_exact()) shared_.ring.release(terms_at_);
    terms_at_.advance();
  }

 private:
  static constexpr bool kIsQuantized = sizeof(typename C::T) == 1;

  template <class Sum, int kCount>
  __device__ __forceinline__ void write_rows(const Sum (&sums)[kCount], int column) {
    // Not unrolled: one copy of the activations and the stores stays within the instruction cache.
#pragma unroll 1
    for (int subtile = 0; subtile < kCount / kSubtileValues && column < problem_.columns;
         ++subtile, column += kSubtileColumns) {
      float values[kSubtileValues];
      take_subtile<0>(subtile, sums, shared_.terms + lane_index() % 4, values);
      if (problem_.out_dtype == DType::kBFloat16 && problem_.activation == Activation::kGelu) {
        activations::transform<gelu_for_bfloat16>(values);
        send<uint16_t>(store_.stage_halves<BFloat16>(values), column);
        continue;
      }
      activate(problem_.activation, values);
      if (problem_.out_dtype == DType::kBFloat16) {
        send<uint16_t>(store_.stage_halves<BFloat16>(values), column);
      } else if (problem_.out_dtype == DType::kFloat16) {
        send<uint16_t>(store_.stage_halves<Half>(values), column);
      } else if constexpr (kIsQuantized || C::kRows == kWgmmaRows) {  // Only small products are left in parts.
        send<uint32_t>(store_.stage_words(values), column);
        const int middle = column + kSubtileColumns / 2;
        if (middle < problem_.columns) send<uint32_t>(store_.stage_words(values + kSubtileValues / 2), middle);
      }
    }
  }

  // Registers cannot be indexed, so each subtile has a branch of its own. An exact sum travels as a float's bits.
  template <int kSubtile, class Sum, int kCount>
  __device__ __forceinline__ void take_subtile(int subtile, const Sum (&sums)[kCount], const PairTerms* terms,
                                               float (&values)[kSubtileValues]) const {
    constexpr int kFirst = kSubtile * kSubtileValues;
    if constexpr (kFirst + kSubtileValues < kCount) {
      if (subtile != kSubtile) return take_subtile<kSubtile + 1>(subtile, sums, terms, values);
    }
    if constexpr (std::is_same_v<Sum, int32_t>) {
      if (problem_.is_exact()) {
#pragma unroll
        for (int i = 0; i < kSubtileValues; ++i)
          asm volatile("mov.b32 %0, %1;" : "=f"(values[i]) : "r"(sums[kFirst + i]));
        return;
      }
    }
#pragma unroll
    for (int i = 0; i < kSubtileValues; i += 4) {
      const PairTerms pair = terms[kFirst + i];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        // Volatile, or the compiler converts every sum before the loop and runs out of registers.
        if constexpr (std::is_same_v<Sum, int32_t>) {
          asm volatile("cvt.rn.f32.s32 %0, %1;" : "=f"(values[i + j]) : "r"(sums[kFirst + i + j]));
          values[i + j] = pair.apply(values[i + j], row_scales_[j / 2], j % 2);
        } else if constexpr (kIsQuantized) {
          values[i + j] = pair.apply(sums[kFirst + i + j], row_scales_[j / 2], j % 2);
        } else {
          values[i + j] = sums[kFirst + i + j] + pair.bias[j % 2];
        }
      }
    }
  }

  template <class Element>
  __device__ __forceinline__ void send(const uint8_t* box, int column) const {
    if (epilogue_.has_map) {
      return WarpStore::send(box, [&](uint32_t source) { store_matrix_box(epilogue_.map, source, row_, column); });
    }
    constexpr int kRowElements = 128 / sizeof(Element);
#pragma unroll 2
    for (int i = lane_index(); i < OutputBox::kRows * kRowElements; i += kWarpSize) {
      const int row = i / kRowElements;
      const int element = i % kRowElements;
      const int byte = element * sizeof(Element);
      if (row_ + row >= problem_.rows || column + element >= problem_.columns) continue;
      static_cast<Element*>(problem_.out.data)[(row_ + row) * problem_.out.row_stride + column + element] =
          *reinterpret_cast<const Element*>(box + OutputBox::offset(row, byte / 16) + byte % 16);
    }
  }

  const LinearEpilogue& epilogue_;
  const LinearProblem& problem_;
  Shared& shared_;
  WarpStore store_;
  const int first_row_;  // Within a tile.
  int row_ = 0;
  float row_scales_[2] = {};
  RingCursor<1> terms_at_;
};

}  // namespace serrate::cuda
