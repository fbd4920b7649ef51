// Attention over short sequences: sm_80 and later, aligned 16-bit inputs. These are bound by memory.
//
// Work    A warp for each sequence and head, 16 queries at a time. Neighbouring warps read neighbouring heads.
//         The widest heads take a block, whose warps each hold 64 columns and add up their dot products.
// Loads   Straight into registers (short_rows.cuh), with no shared memory. The shuffled order of v's columns comes out
//         as 16 contiguous bytes of output in each lane. Narrow heads take short_staged.cuh instead.
// Tails   Rows past the sequence's end are never read. Their scores are masked, and their values count as zeros.
#pragma once

#include "cuda/attention/common/dropout.cuh"
#include "cuda/attention/common/epilogue.cuh"
#include "cuda/attention/common/hstu.cuh"
#include "cuda/attention/common/warp_sums.cuh"
#include "cuda/attention/forward/kernels.hpp"
#include "cuda/attention/forward/prepare.cuh"
#include "cuda/attention/forward/short_rows.cuh"
#include "cuda/attention/forward/short_staged.cuh"
#include "cuda/attention/forward/tiles.hpp"

namespace serrate::cuda {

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

template <class T, int kWidth, ScoreKind kKind>
__device__ __forceinline__ void attend_short(const AttentionCall& call, int index, const Sequence& sequence, int head) {
  constexpr bool kShaped = kKind == ScoreKind::kGeneral;
  constexpr bool kCapOrAlibi = kKind == ScoreKind::kSoftCap;
  constexpr bool kIsHstu = is_hstu(kKind);
  constexpr int kKeys = short_tiles(kWidth).keys;
  constexpr int kWarps = short_tiles(kWidth).warps;
  constexpr int kColumns = kWidth / kWarps;
  using Rows = ShortRows<T, kColumns>;
  const AttentionProblem& problem = call.problem;
  const int kv_head = static_cast<int>(call.tiling.group_size.divide(head));
  const int column = kWarps == 1 ? 0 : warp_index() * kColumns;
  const Rows q(problem.q, index, sequence.first_query, head, sequence.queries, problem.head_dim, column);
  const Rows k(problem.k, index, sequence.first_key, kv_head, sequence.keys, problem.head_dim, column);
  const Rows v(problem.v, index, sequence.first_key, kv_head, sequence.keys, problem.value_dim, column);
  k.prefetch(kKeys);
  v.prefetch(kKeys);
  q.prefetch(16);
  const HstuTiles tiles = kIsHstu ? HstuTiles::of(problem, entry_of(index, sequence)) : HstuTiles{};
  int buffer = 0;
  uint4 q_chunks[2][Rows::kParts] = {}, k_chunks[kKeys / 8][Rows::kParts] = {};
  for (int query = 0; query < sequence.queries; query += 16) {
    const int lane_query = query + lane_index() / 4;
    const LaneRows rows{index, head, {lane_query, lane_query + 8}, sequence.queries, sequence.keys};
    ShortPairs pairs(tiles, rows);
    const KeyRange visible =
        kIsHstu ? KeyRange{0, pairs.end()}
                : in_mask_tiles<kShaped>(problem,
                                         visible_keys(problem, sequence.queries, sequence.keys, query, 16).to_some);
    uint4 v_chunks[kKeys / 8][Rows::kParts];
    q.load(q_chunks, query);
    k.load(k_chunks, visible.begin);
    v.load_or_zero(v_chunks, visible.begin);
    std::conditional_t<kIsHstu, HstuRows<T>, OnlineSoftmax<T, kShaped>> softmax;
    LaneSlope alibi;
    if (kCapOrAlibi && problem.alibi_slopes) alibi.begin(call, rows);
    float sums[kColumns / 2] = {};
    for (int key = visible.begin; key < visible.end; key += kKeys) {
      const bool has_more = key + kKeys < visible.end;
      float scores[kKeys / 2] = {};
      multiply_keys<T>(scores, q_chunks, k_chunks);
      if (has_more) k.load(k_chunks, key + kKeys);
      if constexpr (kWarps > 1) sum_over_warps<kWarps>(scores, buffer ^= 1);
      if constexpr (kKind == ScoreKind::kHstuBias)
        add_hstu_biases<T>(scores, call, rows, key, entry_of(index, sequence));
      if constexpr (kIsHstu) {
        pairs.shape(scores, problem);
        apply_silu<T>(scores);
      } else {
        if constexpr (kShaped) shape_scores<T>(scores, call, rows, key);
        if (kCapOrAlibi && has_soft_cap(problem)) cap_scores<T>(scores, problem);
        if (kCapOrAlibi && problem.alibi_slopes) subtract_distances(scores, alibi.slope, alibi.distance + key, 8);
        mask_scores(scores, problem, rows, key);
        const Rescale rescale = softmax.update(scores, call);
        if constexpr (kShaped) drop_weights(scores, problem, rows, key);
        if (key > visible.begin) rescale.apply(sums);
      }
      uint32_t weights[kKeys / 4];
      pack_weights<T>(weights, scores);
      add_values<T>(sums, weights, v_chunks);
      if (has_more) v.load_or_zero(v_chunks, key + kKeys);
    }
    store_aligned<true>(sums, softmax, problem, rows, sequence.first_query, column);
  }
}

template <class T, int kWidth, ScoreKind kKind>
__global__ void __launch_bounds__(kScheduleThreads,
                                  lesser(short_tiles(kWidth).blocks, kKind >= ScoreKind::kHstuBias ? 3 : 8))
    attention_short(const __grid_constant__ AttentionCall call, PrepareGrid grid) {
  // With no list, the next kernel is another call's, and may as well start on what it can do alone.
  if (call.list == nullptr) let_next_grid_start();
  prepare_and<short_tiles(kWidth).warps>(call, grid, [&](int index, const Sequence& sequence, int head) {
    attend_short<T, kWidth, kKind>(call, index, sequence, head);
  });
}

template <class T, int kWidth>
void launch_short_width(const Launch& launch, const AttentionCall& call) {
  using enum ScoreKind;
  if constexpr (is_staged(kWidth)) {
    // The narrowest heads spill less with the loop that looks for tasks.
    if (call.kind == kPlain && most_task_blocks(call) == 0)
      return launch_staged<T, kWidth, kPlain, kWidth == 32>(launch, call);
    if (call.kind == kPlain) return launch_staged<T, kWidth, kPlain>(launch, call);
    if (call.kind <= kAlibi) return launch_staged<T, kWidth, kSoftCap>(launch, call);
    if (call.kind == kRelative) return launch_staged<T, kWidth, kRelative>(launch, call);
    if (call.kind == kDropout) return launch_staged<T, kWidth, kDropout>(launch, call);
    if (call.kind == kHstu && most_task_blocks(call) == 0) return launch_staged<T, kWidth, kHstu, false>(launch, call);
    if (call.kind == kHstu) return launch_staged<T, kWidth, kHstu>(launch, call);
    if (call.kind == kHstuBias) return launch_staged<T, kWidth, kHstuBias>(launch, call);
    if (call.kind == kBias) return launch_staged<T, kWidth, kBias>(launch, call);
    launch_staged<T, kWidth, kGeneral>(launch, call);
  } else {
    constexpr int kWarps = short_tiles(kWidth).warps;
    if (call.kind == kPlain) return launch_prepare_kernel<attention_short<T, kWidth, kPlain>, kWarps>(launch, call);
    if (call.kind <= kAlibi) return launch_prepare_kernel<attention_short<T, kWidth, kSoftCap>, kWarps>(launch, call);
    if (call.kind == kHstu) return launch_prepare_kernel<attention_short<T, kWidth, kHstu>, kWarps>(launch, call);
    if (call.kind == kHstuBias)
      return launch_prepare_kernel<attention_short<T, kWidth, kHstuBias>, kWarps>(launch, call);
    launch_prepare_kernel<attention_short<T, kWidth, kGeneral>, kWarps>(launch, call);
  }
}

template <DType kType>
void launch_short(const Launch& launch, const AttentionCall& call) {
  with_width(tile_width(call.problem),
             [&](auto width) { launch_short_width<ElementOf<kType>, width()>(launch, call); });
}

}  // namespace serrate::cuda
