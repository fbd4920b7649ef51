// The epilogue of the wgmma product. Each warp finishes its own 16 rows, 64 columns at a time, and passes them through
// two boxes of shared memory to TMA stores, so no warp waits for another.
#pragma once

#include "cuda/gemm/epilogue.cuh"
#include "cuda/ptx/matrix_tma_sm90.cuh"

namespace serrate::cuda {

using OutputBox = SharedTile<16, 128>;
inline constexpr int kChunkColumns = 64;
inline constexpr int kChunkValues = kChunkColumns / 2;  // In each lane.

struct alignas(16) PairTerms : ColumnTerms<2> {};

// activations::gelu() with a quartic for log2(Q). Up to |x| = 4 it is within 0.14% of the result, 0.35 of bfloat16's
// spacing at most, and beyond that within 2e-7. The tensor cores wait for the epilogue, so its instructions count.
__device__ __forceinline__ float gelu_for_bfloat16(float x) {
  const float a = fminf(fabsf(x), 16.0F);
  const float log2_tail = (((0.00250098704F * a - 0.0364583297F) * a - 0.480341832F) * a - 1.14245831F) * a - 1.0F;
  return activations::relu(x) - a * activations::power_of_two(log2_tail);
}

class WarpOutput {
 public:
  static constexpr int kSharedBytes = 2 * OutputBox::kBytes;

  // `map` is null for an output that TMA cannot address.
  __device__ __forceinline__ WarpOutput(const LinearProblem& problem, const CUtensorMap* map, uint8_t* boxes)
      : problem_(problem), map_(map), boxes_(boxes) {}

  // Called before the sums are formed, which hides the wait for the scales.
  __device__ __forceinline__ void load_row_scales(int row) {
    row_scales_[0] = row_scale_of(problem_, row + lane_index() / 4);
    row_scales_[1] = row_scale_of(problem_, row + lane_index() / 4 + 8);
  }

  template <class Sum, int kCount>
  __device__ __forceinline__ void write(const Sum (&sums)[kCount], const PairTerms* terms, int row, int column) {
    row_ = row;
    if (row_ >= problem_.rows) return;
      // Not unrolled: one copy of the activations and the stores stays within the instruction cache.
#pragma unroll 1
    for (int chunk = 0; chunk < kCount / kChunkValues && column < problem_.columns; ++chunk, column += kChunkColumns) {
      float values[kChunkValues];
      take_chunk<0>(chunk, sums, terms + lane_index() % 4, values);
      if (problem_.out_dtype == DType::kBFloat16 && problem_.activation == Activation::kGelu) {
        activations::transform<gelu_for_bfloat16>(values);
        store_halves<BFloat16>(values, column);
        continue;
      }
      activate(problem_.activation, values);
      if (problem_.out_dtype == DType::kBFloat16) {
        store_halves<BFloat16>(values, column);
      } else if (problem_.out_dtype == DType::kFloat16) {
        store_halves<Half>(values, column);
      } else if constexpr (std::is_same_v<Sum, int32_t>) {
        store_words(values, column);
        if (column + kChunkColumns / 2 < problem_.columns)
          store_words(values + kChunkValues / 2, column + kChunkColumns / 2);
      }
    }
  }

  // Shared memory must outlive the stores that read it.
  __device__ __forceinline__ void drain() const {
    if (lane_index() == 0) wait_matrix_stores<0>();
  }

 private:
  // Registers cannot be indexed, so each chunk has a branch of its own. An exact sum travels as a float's bits.
  template <int kChunk, class Sum, int kCount>
  __device__ __forceinline__ void take_chunk(int chunk, const Sum (&sums)[kCount], const PairTerms* terms,
                                             float (&values)[kChunkValues]) const {
    constexpr int kFirst = kChunk * kChunkValues;
    if constexpr (kFirst + kChunkValues < kCount) {
      if (chunk != kChunk) return take_chunk<kChunk + 1>(chunk, sums, terms, values);
    }
    if constexpr (std::is_same_v<Sum, int32_t>) {
      if (problem_.is_exact()) {
#pragma unroll
        for (int i = 0; i < kChunkValues; ++i)
          asm volatile("mov.b32 %0, %1;" : "=f"(values[i]) : "r"(sums[kFirst + i]));
        return;
      }
    }
#pragma unroll
    for (int i = 0; i < kChunkValues; i += 4) {
      const PairTerms pair = terms[kFirst + i];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        // Volatile, or the compiler converts every sum before the loop and runs out of registers.
        if constexpr (std::is_same_v<Sum, int32_t>) {
          asm volatile("cvt.rn.f32.s32 %0, %1;" : "=f"(values[i + j]) : "r"(sums[kFirst + i + j]));
          values[i + j] = pair.apply(values[i + j], row_scales_[j / 2], j % 2);
        } else {
          values[i + j] = sums[kFirst + i + j] + pair.bias[j % 2];
        }
      }
    }
  }

  __device__ __forceinline__ uint8_t* next_box() {
    if (lane_index() == 0) wait_matrix_stores<1>();
    __syncwarp();
    turn_ ^= OutputBox::kBytes;
    return boxes_ + turn_;
  }

  template <class T>
  __device__ __forceinline__ void store_halves(const float (&values)[kChunkValues], int column) {
    uint32_t pairs[kChunkValues / 2];
#pragma unroll
    for (int i = 0; i < kChunkValues / 2; ++i) pairs[i] = pack_pair<T>(values[2 * i], values[2 * i + 1]);
    uint8_t* box = next_box();
    const uint32_t start = OutputBox::offset(lane_index() % 16, lane_index() / 16);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};"
                   :
                   : "r"(shared_address(box) + OutputBox::advance(start, 0, i)), "r"(pairs[4 * i]),
                     "r"(pairs[4 * i + 1]), "r"(pairs[4 * i + 2]), "r"(pairs[4 * i + 3])
                   : "memory");
    }
    send<uint16_t>(box, column);
  }

  __device__ __forceinline__ void store_words(const float* values, int column) {
    uint8_t* box = next_box();
    const uint32_t start = OutputBox::offset(lane_index() / 4, lane_index() % 4 / 2) + lane_index() % 2 * 8;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      *reinterpret_cast<float2*>(box + OutputBox::advance(start, i % 2 * 8, i / 2)) = {values[2 * i],
                                                                                       values[2 * i + 1]};
    }
    send<uint32_t>(box, column);
  }

  template <class Element>
  __device__ __forceinline__ void send(const uint8_t* box, int column) const {
    fence_async_proxy();
    __syncwarp();
    if (map_ != nullptr) {
      if (lane_index() == 0) store_matrix_box(shared_address(box), *map_, row_, column);
      return;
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

  const LinearProblem& problem_;
  const CUtensorMap* map_;
  uint8_t* boxes_;
  uint32_t turn_ = 0;
  int row_ = 0;
  float row_scales_[2] = {};
};

}  // namespace serrate::cuda
