// Attention over short sequences: sm_80 and later, aligned 16-bit inputs. These are bound by memory.
//
// Work    A warp takes a head of a sequence, 16 queries at a time. Neighbouring warps read neighbouring heads.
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

// One sequence of q, k or v.
template <class T, int kWidth>
class ShortRows {
 public:
  static constexpr int kParts = kWidth / 32;

  __device__ __forceinline__ ShortRows(const HeadRows& tensor, int sequence, int64_t first, int rows, int dim)
      : tensor_(tensor),
        first_(static_cast<const T*>(tensor.data) + tensor.offset(sequence, first, 0)),
        rows_(rows),
        dim_(dim) {}

  // Starts a head's rows from `first` on towards L2, so that no later step waits for memory.
  __device__ __forceinline__ void prefetch(int head, int first) const {
#pragma unroll 1
    for (int row = first + lane_index(); row < rows_; row += kWarpSize) {
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        if (32 * part < dim_) prefetch_to_l2(first_ + tensor_.offset(0, row, head) + 32 * part);
      }
    }
  }

  // chunks[g] gets 8 rows, from first + 8 * g on.
  template <int kGroups>
  __device__ __forceinline__ void load(uint4 (&chunks)[kGroups][kParts], int head, int first) const {
    const int row = first + lane_index() / 4;
    const int column = 4 * lane_column();
    const T* source = first_ + tensor_.offset(0, row, head) + column;
#pragma unroll
    for (int group = 0; group < kGroups; ++group, source += 8 * tensor_.row_stride) {
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        const bool is_inside = row + 8 * group < rows_ && column + 32 * part < dim_;
        chunks[group][part] = is_inside ? __ldg(reinterpret_cast<const uint4*>(source + 32 * part)) : uint4{};
      }
    }
  }

 private:
  const HeadRows& tensor_;
  const T* first_;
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
class ShortSequence {
  static constexpr int kKeys = short_tiles(kWidth).keys;
  using Rows = ShortRows<T, kWidth>;

 public:
  __device__ __forceinline__ ShortSequence(const AttentionCall& call, int index, const Sequence& sequence)
      : call_(call),
        index_(index),
        sequence_(sequence),
        q_(call.problem.q, index, sequence.first_query, sequence.queries, call.problem.head_dim),
        k_(call.problem.k, index, sequence.first_key, sequence.keys, call.problem.head_dim),
        v_(call.problem.v, index, sequence.first_key, sequence.keys, call.problem.value_dim) {}

  __device__ __forceinline__ void attend(int head, int head_step) const {
    int kv_head = prefetch(head, 16, kKeys);
    for (; head < call_.problem.heads; head += head_step) {
      const int next_kv_head = head + head_step < call_.problem.heads ? prefetch(head + head_step, 0, 0) : 0;
      for (int query = 0; query < sequence_.queries; query += 16) attend_rows(head, kv_head, query);
      kv_head = next_kv_head;
    }
  }

 private:
  // Returns the key head.
  __device__ __forceinline__ int prefetch(int head, int first_query, int first_key) const {
    const int kv_head = call_.problem.heads == call_.problem.kv_heads ? head : head / call_.problem.group_size();
    k_.prefetch(kv_head, first_key);
    v_.prefetch(kv_head, first_key);
    q_.prefetch(head, first_query);
    return kv_head;
  }

  __device__ __forceinline__ void attend_rows(int head, int kv_head, int query) const {
    const AttentionProblem& problem = call_.problem;
    const KeyRange visible =
        in_mask_tiles<kShaped>(problem, visible_keys(problem, sequence_.queries, sequence_.keys, query, 16).to_some);
    const int lane_query = query + lane_index() / 4;
    const LaneRows rows{index_, head, {lane_query, lane_query + 8}, sequence_.queries, sequence_.keys};
    uint4 q[2][Rows::kParts], k[kKeys / 8][Rows::kParts], v[kKeys / 8][Rows::kParts];
    q_.load(q, head, query);
    k_.load(k, kv_head, visible.begin);
    v_.load(v, kv_head, visible.begin);
    OnlineSoftmax<T, kShaped> softmax;
    float sums[kWidth / 2] = {};
    for (int key = visible.begin; key < visible.end; key += kKeys) {
      const bool has_more = key + kKeys < visible.end;
      float scores[kKeys / 2] = {};
      multiply_keys<T>(scores, q, k);
      if (has_more) k_.load(k, kv_head, key + kKeys);
      if constexpr (kShaped) shape_scores<T>(scores, call_, rows, key);
      mask_scores(scores, problem, rows, key);
      const Rescale rescale = softmax.update(scores, problem);
      if constexpr (kShaped) drop_weights(scores, problem, rows, key);
      if (key > visible.begin) rescale.apply(sums);
      uint32_t weights[kKeys / 4];
      pack_weights<T>(weights, scores);
      add_values<T>(sums, weights, v);
      if (has_more) v_.load(v, kv_head, key + kKeys);
    }
    store_aligned<true>(sums, softmax, problem, rows, sequence_.first_query);
  }

  const AttentionCall& call_;
  int index_;
  const Sequence& sequence_;
  Rows q_, k_, v_;
};

template <class T, int kWidth, bool kShaped>
__global__ void __launch_bounds__(kScheduleThreads, lesser(short_tiles(kWidth).blocks, kShaped ? 3 : 8))
    attention_short(const __grid_constant__ AttentionCall call, PrepareGrid grid) {
  prepare_and(call, grid, [&](int index, const Sequence& sequence, int head) {
    ShortSequence<T, kWidth, kShaped>(call, index, sequence).attend(head, static_cast<int>(grid.sequence_warps));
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
