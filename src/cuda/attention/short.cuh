// Attention over short sequences: sm_80 and later, aligned 16-bit inputs. These are bound by memory.
//
// Work    A warp for each sequence and head, 16 queries at a time. Neighbouring warps read neighbouring heads.
// Loads   Straight into registers, 16 bytes a lane, with no shared memory. That leaves each 32 columns in a shuffled
//         order. The dot product does not mind, as q and k are shuffled alike; for v it comes out as 16 contiguous
//         bytes of output in each lane.
// Tails   Rows past the sequence's end are never read, and count as zeros.
#pragma once

#include "cuda/attention/kernels.hpp"
#include "cuda/attention/prepare.cuh"
#include "cuda/attention/softmax.cuh"
#include "cuda/attention/tiles.hpp"
#include "cuda/device/async_copy.cuh"
#include "cuda/device/mma.cuh"

namespace serrate::cuda {

// One head of one sequence of q, k or v.
template <class T, int kWidth>
class ShortRows {
 public:
  static constexpr int kParts = kWidth / 32;

  __device__ __forceinline__ ShortRows(const HeadRows& tensor, int sequence, int64_t first, int head, int rows, int dim)
      : first_(static_cast<const T*>(tensor.data) + tensor.offset(sequence, first, head)),
        stride_(tensor.row_stride),
        rows_(rows),
        dim_(dim) {}

  // Starts the rows from `first` on towards L2, so that only the first step waits for memory.
  __device__ __forceinline__ void prefetch(int first) const {
    for (int row = first + lane_index(); row < rows_; row += kWarpSize) {
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        if (32 * part < dim_) prefetch_to_l2(first_ + row * stride_ + 32 * part);
      }
    }
  }

  // chunks[g] gets 8 rows, from first + 8 * g on.
  template <int kGroups>
  __device__ __forceinline__ void load(uint4 (&chunks)[kGroups][kParts], int first) const {
    const int row = first + lane_index() / 4;
    const int column = 4 * lane_column();
    const T* source = first_ + row * stride_ + column;
#pragma unroll
    for (int group = 0; group < kGroups; ++group, source += 8 * stride_) {
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        const bool is_inside = row + 8 * group < rows_ && column + 32 * part < dim_;
        chunks[group][part] = is_inside ? __ldg(reinterpret_cast<const uint4*>(source + 32 * part)) : uint4{};
      }
    }
  }

 private:
  const T* first_;
  int64_t stride_;
  int rows_;
  int dim_;
};

template <class T, int kGroups, int kParts>
__device__ __forceinline__ void multiply_keys(float (&scores)[4 * kGroups], const uint4 (&q)[2][kParts],
                                              const uint4 (&k)[kGroups][kParts]) {
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    const uint32_t low[4] = {q[0][part].x, q[1][part].x, q[0][part].y, q[1][part].y};
    const uint32_t high[4] = {q[0][part].z, q[1][part].z, q[0][part].w, q[1][part].w};
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      mma<T>(&scores[4 * group], low, k[group][part].x, k[group][part].y);
      mma<T>(&scores[4 * group], high, k[group][part].z, k[group][part].w);
    }
  }
}

template <class T, int kGroups, int kParts>
__device__ __forceinline__ void add_values(float (&sums)[16 * kParts], const uint32_t (&weights)[2 * kGroups],
                                           const uint4 (&v)[kGroups][kParts]) {
#pragma unroll
  for (int group = 0; group < kGroups; group += 2) {
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      const auto add = [&](int tile, uint32_t early, uint32_t late) {
        mma<T>(&sums[16 * part + 4 * tile], &weights[2 * group], transpose_matrix(early), transpose_matrix(late));
      };
      const uint4& early = v[group][part];
      const uint4& late = v[group + 1][part];
      add(0, early.x, late.x);
      add(1, early.y, late.y);
      add(2, early.z, late.z);
      add(3, early.w, late.w);
    }
  }
}

template <class T, int kWidth, bool kShaped>
__device__ __forceinline__ void attend_short(const AttentionCall& call, int index, const Sequence& sequence, int head) {
  constexpr int kKeys = short_tiles(kWidth).keys;
  using Rows = ShortRows<T, kWidth>;
  const AttentionProblem& problem = call.problem;
  const int kv_head = head / problem.group_size();
  const Rows q(problem.q, index, sequence.first_query, head, sequence.queries, problem.head_dim);
  const Rows k(problem.k, index, sequence.first_key, kv_head, sequence.keys, problem.head_dim);
  const Rows v(problem.v, index, sequence.first_key, kv_head, sequence.keys, problem.value_dim);
  k.prefetch(kKeys);
  v.prefetch(kKeys);
  q.prefetch(16);
  for (int query = 0; query < sequence.queries; query += 16) {
    const KeyRange visible =
        in_mask_tiles<kShaped>(problem, visible_keys(problem, sequence.queries, sequence.keys, query, 16).to_some);
    const int lane_query = query + lane_index() / 4;
    const LaneRows rows{index, head, {lane_query, lane_query + 8}, sequence.queries, sequence.keys};
    uint4 q_chunks[2][Rows::kParts], k_chunks[kKeys / 8][Rows::kParts], v_chunks[kKeys / 8][Rows::kParts];
    q.load(q_chunks, query);
    k.load(k_chunks, visible.begin);
    v.load(v_chunks, visible.begin);
    OnlineSoftmax<T, kShaped> softmax;
    float sums[kWidth / 2] = {};
    for (int key = visible.begin; key < visible.end; key += kKeys) {
      const bool has_more = key + kKeys < visible.end;
      float scores[kKeys / 2] = {};
      multiply_keys<T>(scores, q_chunks, k_chunks);
      if (has_more) k.load(k_chunks, key + kKeys);
      if constexpr (kShaped) shape_scores<T>(scores, call, rows, key);
      mask_scores(scores, problem, rows, key);
      const Rescale rescale = softmax.update(scores, problem);
      if constexpr (kShaped) drop_weights(scores, problem, rows, key);
      if (key > visible.begin) rescale.apply(sums);
      uint32_t weights[kKeys / 4];
      pack_weights<T>(weights, scores);
      add_values<T>(sums, weights, v_chunks);
      if (has_more) v.load(v_chunks, key + kKeys);
    }
    store_aligned<true>(sums, softmax, problem, rows, sequence.first_query);
  }
}

template <class T, int kWidth, bool kShaped>
__global__ void __launch_bounds__(kScheduleThreads, lesser(short_tiles(kWidth).blocks, kShaped ? 3 : 8))
    attention_short(const __grid_constant__ AttentionCall call, uint32_t margin_blocks) {
  prepare_and(call, margin_blocks, [&](int index, const Sequence& sequence, int head) {
    attend_short<T, kWidth, kShaped>(call, index, sequence, head);
  });
}

template <DType kType>
void launch_short(const Launch& launch, const AttentionCall& call) {
  with_tile_kind(tile_width(call.problem), call.shapes_scores(), [&](auto width, auto shaped) {
    if constexpr (short_tiles(width()).limit > 0) {
      launch_prepare_kernel<attention_short<ElementOf<kType>, width(), shaped()>>(launch, call);
    }
  });
}

}  // namespace serrate::cuda
