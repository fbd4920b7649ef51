// Attention over short sequences with narrow heads, where bookkeeping would outweigh the arithmetic.
//
// Work    A warp for each sequence and head, 16 queries at a time. It holds their scores with all the keys at once, so
//         nothing is rescaled, and each count of keys has code of its own, with no branch.
// Loads   The keys and values go to the warp's own shared memory once, all under way together. Queries go straight
//         into registers, a tile ahead.
// Tails   Rows past the last key that any query sees are never read, and count as zeros.
#pragma once

#include "core/math/activation.hpp"
#include "cuda/attention/common/dropout.cuh"
#include "cuda/attention/common/epilogue.cuh"
#include "cuda/attention/common/hstu.cuh"
#include "cuda/attention/forward/prepare.cuh"
#include "cuda/attention/forward/short_rows.cuh"
#include "cuda/attention/forward/tiles.hpp"
#include "cuda/ptx/shared_tile.cuh"

namespace serrate::cuda {

inline constexpr int kStagedKeys = 16;   // In a chunk.
inline constexpr int kStagedBlocks = 4;  // On a multiprocessor, whose shared memory they fill.

// A warp's keys and values. Each 8 rows of 32 columns take 512 bytes, swizzled for ldmatrix.
template <class T, int kWidth>
class StagedKeys {
 public:
  using Rows = ShortRows<T, kWidth>;
  static constexpr int kParts = Rows::kParts;
  static constexpr int kPartBytes = 512;
  static constexpr int kValues = kParts * kPartBytes;  // From 8 keys to their values.
  static constexpr int kGroupBytes = 2 * kValues;
  static constexpr int kChunkBytes = 2 * kGroupBytes;

  __device__ __forceinline__ explicit StagedKeys(char* memory)
      : own_(memory + place(lane_index() / 4, lane_index() % 4)),
        transposed_(shared_address(memory) + kValues + lane_index() / 8 % 2 * kGroupBytes +
                    place(lane_index() % 8, lane_index() / 16)) {}

  __device__ __forceinline__ void fill(const Rows& k, const Rows& v, KeyRange keys) const {
    uint32_t to = shared_address(own_);
#pragma unroll 1
    for (int key = keys.begin; key < keys.end; key += kStagedKeys, to += kChunkBytes) {
#pragma unroll
      for (int group = 0; group < 2; ++group) {
        k.stage(to + group * kGroupBytes, kPartBytes, key + 8 * group);
        v.stage(to + group * kGroupBytes + kValues, kPartBytes, key + 8 * group);
      }
    }
    commit_copies();
  }

  // Waits for the copies, and shuffles the values' columns so that each lane's sums are 16 contiguous bytes of output.
  __device__ __forceinline__ void finish(KeyRange keys) const {
    const int lane = lane_index();
    char* row = own_ + kValues - place(lane / 4, lane % 4) + 4 * (lane % 4);
    const char* own = own_ + kValues;
    wait_copies<0>();
#pragma unroll 1
    for (int key = keys.begin; key < keys.end; key += kStagedKeys, row += kChunkBytes, own += kChunkBytes) {
      const auto offset = [](int i) { return i % 2 * kGroupBytes + i / 2 * kPartBytes; };
      uint4 packets[2 * kParts];
#pragma unroll
      for (int i = 0; i < 2 * kParts; ++i) packets[i] = *reinterpret_cast<const uint4*>(own + offset(i));
      __syncwarp();
#pragma unroll
      for (int i = 0; i < 2 * kParts; ++i) {
        const uint32_t words[] = {packets[i].x, packets[i].y, packets[i].z, packets[i].w};
#pragma unroll
        for (int j = 0; j < 4; ++j) *reinterpret_cast<uint32_t*>(row + offset(i) + place(lane / 4, j)) = words[j];
      }
    }
    __syncwarp();
  }

  __device__ __forceinline__ void multiply(float (&scores)[8], const uint4 (&q)[2][kParts], int chunk) const {
    uint4 k[2][kParts];
#pragma unroll
    for (int i = 0; i < 2 * kParts; ++i) {
      k[i % 2][i / 2] =
          *reinterpret_cast<const uint4*>(own_ + chunk * kChunkBytes + i % 2 * kGroupBytes + i / 2 * kPartBytes);
    }
    multiply_keys<T>(scores, q, k);
  }

  __device__ __forceinline__ void add_values(float (&sums)[kWidth / 2], const uint32_t* weights, int chunk) const {
#pragma unroll
    for (int i = 0; i < 2 * kParts; ++i) {
      uint32_t v[4];
      load_matrices_transposed(v, (transposed_ ^ i % 2 * 32) + chunk * kChunkBytes + i / 2 * kPartBytes);
      mma<T>(&sums[8 * i], weights, v[0], v[1]);
      mma<T>(&sums[8 * i + 4], weights, v[2], v[3]);
    }
  }

 private:
  __device__ __forceinline__ static int place(int row, int packet) { return 64 * row + 16 * (packet ^ row / 2); }

  char* own_;            // The 16 bytes that this lane copies.
  uint32_t transposed_;  // The row of values that it names to ldmatrix.
};

// Calls body(count) with `count`, from 1 to kMost, as a compile-time constant.
template <int kMost, int kCount = 1, class Body>
__device__ __forceinline__ void with_count(int count, const Body& body) {
  if (count == kCount) return body(std::integral_constant<int, kCount>{});
  if constexpr (kCount < kMost) with_count<kMost, kCount + 1>(count, body);
}

// An aligned bias, a pair of keys at a time. Its rows end on whole pairs.
template <class T, int kCount>
__device__ __forceinline__ void add_bias_pairs(float (&scores)[kCount], const AttentionProblem& problem,
                                               const LaneRows& rows, int first_key) {
  const ScoreTerm& bias = problem.bias;
  const int key = first_key + lane_column();
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const T* first = static_cast<const T*>(bias.data) + rows.sequence * bias.batch_stride +
                     rows.head * bias.head_stride + lesser(rows.query[row], rows.queries - 1) * bias.row_stride + key;
#pragma unroll
    for (int i = 2 * row; i < kCount; i += 4) {
      const float2 pair = unpack_pair<T>(
          key + column_of(i) < rows.keys ? __ldg(reinterpret_cast<const uint32_t*>(first + column_of(i))) : 0);
      scores[i] = fmaf(scores[i], problem.scale, pair.x);
      scores[i + 1] = fmaf(scores[i + 1], problem.scale, pair.y);
    }
  }
}

// The relative bias, the bias and kGeneral give whole scores. kSoftCap stands for ALiBi too.
template <class T, ScoreKind kKind, int kCount>
__device__ __forceinline__ void shape_staged(float (&scores)[kCount], const AttentionCall& call, const LaneRows& rows,
                                             int first_key, float slope) {
  const AttentionProblem& problem = call.problem;
  if constexpr (kKind == ScoreKind::kSoftCap) {
    if (has_soft_cap(problem)) return cap_scores<T>(scores, problem);
    subtract_distances(scores, slope, first_key + lane_column() - rows.position(problem, 0), 8);
  } else if constexpr (kKind == ScoreKind::kRelative) {
    table_window<kCount>(problem, rows, first_key)
        .template add_to<T>(scores, problem.relative_bias, rows.head,
                            [&](float score, float term) { return fmaf(score, problem.scale, term); });
  } else if constexpr (kKind == ScoreKind::kBias) {
    add_bias_pairs<T>(scores, problem, rows, first_key);
  } else if constexpr (kKind == ScoreKind::kGeneral) {
    shape_scores<T>(scores, call, rows, first_key);
  }
}

template <class T, int kWidth, ScoreKind kKind>
__device__ __forceinline__ void attend_staged(const AttentionCall& call, char* memory, int index,
                                              const Sequence& sequence, int head) {
  using Rows = ShortRows<T, kWidth>;
  using enum ScoreKind;
  constexpr bool kWhole = kKind == kRelative || kKind >= kBias;
  constexpr bool kMayDrop = kKind == kDropout || kKind == kGeneral;
  const AttentionProblem& problem = call.problem;
  const int kv_head = static_cast<int>(call.tiling.group_size.divide(head));
  KeyRange seen = visible_keys(problem, sequence.queries, sequence.keys, 0, sequence.queries).to_some;
  if (kMayDrop || kKind == kBias) seen.begin &= -kStagedKeys;
  const StagedKeys<T, kWidth> staged(memory);
  staged.fill({problem.k, index, sequence.first_key, kv_head, seen.end, problem.head_dim, 0},
              {problem.v, index, sequence.first_key, kv_head, seen.end, problem.value_dim, 0}, seen);
  const Rows q(problem.q, index, sequence.first_query, head, sequence.queries, problem.head_dim, 0);
  uint4 next[2][Rows::kParts] = {};
  q.load(next, 0);
  q.prefetch(16);
  const bool has_window = lesser(problem.window_left, problem.window_right) != kNoWindow;
  T* out = static_cast<T*>(problem.out.data) +
           problem.out.offset(index, sequence.first_query + lane_index() / 4, head) + 4 * lane_column();
  LaneSlope alibi;
  if (kKind == kSoftCap && problem.alibi_slopes) alibi.begin(call, {index, head});
  const bool drops = kKind == kDropout || (kKind == kGeneral && problem.dropout.threshold != 0);
  const AttentionMask mask = drops ? AttentionMask(problem.dropout, index, head) : AttentionMask();
  staged.finish(seen);
  for (int query = 0; query < sequence.queries; query += 16) {
    uint4 q_chunks[2][Rows::kParts];
#pragma unroll
    for (int i = 0; i < 2 * Rows::kParts; ++i) q_chunks[i % 2][i / 2] = next[i % 2][i / 2];
    q.load(next, query + 16);
    const int lane_query = query + lane_index() / 4;
    const LaneRows rows{index, head, {lane_query, lane_query + 8}, sequence.queries, sequence.keys};
    const int end =
        has_window ? visible_keys(problem, sequence.queries, sequence.keys, query, 16).to_some.end : seen.end;
    int first_key = seen.begin;
    if constexpr (kKind != kPlain)
      asm volatile("" : "+r"(first_key));  // Or all that depends on the keys alone would be kept, and spilled.
    OnlineSoftmax<T, kWhole, kMayDrop> softmax;
    float sums[kWidth / 2] = {};
    with_count<short_tiles(kWidth).limit / kStagedKeys>((end - seen.begin + kStagedKeys - 1) >> 4, [&](auto count) {
      float scores[8 * count] = {};
#pragma unroll
      for (int chunk = 0; chunk < count; ++chunk) {
        staged.multiply(reinterpret_cast<float(&)[8]>(scores[8 * chunk]), q_chunks, chunk);
      }
      shape_staged<T, kKind>(scores, call, rows, first_key, alibi.slope);
      if (has_window) {
        mask_scores(scores, problem, rows, first_key);
      } else {
#pragma unroll
        for (int i = 8 * (count - 1); i < 8 * count; ++i) {
          if (column_of(i) >= end - lane_column()) scores[i] = -INFINITY;
        }
      }
      softmax.update(scores, call);
      if (drops) drop_weights(scores, mask, lane_query, first_key);
      uint32_t weights[4 * count];
      pack_weights<T>(weights, scores);
#pragma unroll
      for (int chunk = 0; chunk < count; ++chunk) staged.add_values(sums, &weights[4 * chunk], chunk);
    });
    float factors[2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float total = softmax.total(row);
      factors[row] =
          total == 0 ? 0 : reciprocal_fast(total) * (kMayDrop ? static_cast<float>(problem.dropout.scale) : 1);
    }
    if (problem.sinks || problem.lse.data != nullptr) {
#pragma unroll
      for (int row = 0; row < 2; ++row) factors[row] = softmax.finish(problem, rows, sequence.first_query, row);
    }
#pragma unroll
    for (int row = 0; row < 2; ++row, out += 8 * problem.out.row_stride) {
#pragma unroll
      for (int part = 0; part < Rows::kParts; ++part) {
        const uint4 chunk = pack_output<T>(sums, row, part, factors[row]);
        if (rows.query[row] < rows.queries && 32 * part + 4 * lane_column() < problem.value_dim) {
          __stwb(reinterpret_cast<uint4*>(out) + 4 * part, chunk);
        }
      }
    }
  }
}

// HSTU has no maximum to find, so its chunks of keys are independent.
template <class T, int kWidth, ScoreKind kKind>
__device__ __forceinline__ void attend_staged_hstu(const AttentionCall& call, char* memory, int index,
                                                   const Sequence& sequence, int head) {
  using Rows = ShortRows<T, kWidth>;
  const AttentionProblem& problem = call.problem;
  const int kv_head = static_cast<int>(call.tiling.group_size.divide(head));
  const KeyRange keys{0, sequence.keys};
  const StagedKeys<T, kWidth> staged(memory);
  staged.fill({problem.k, index, sequence.first_key, kv_head, keys.end, problem.head_dim, 0},
              {problem.v, index, sequence.first_key, kv_head, keys.end, problem.value_dim, 0}, keys);
  const Rows q(problem.q, index, sequence.first_query, head, sequence.queries, problem.head_dim, 0);
  uint4 q_chunks[2][Rows::kParts] = {};
  q.load(q_chunks, 0);
  q.prefetch(16);
  const HstuTiles tiles = HstuTiles::of(problem, entry_of(index, sequence));
  staged.finish(keys);
  for (int query = 0; query < sequence.queries; query += 16) {
    uint4 next[2][Rows::kParts] = {};
    q.load(next, query + 16);
    const int lane_query = query + lane_index() / 4;
    const LaneRows rows{index, head, {lane_query, lane_query + 8}, sequence.queries, sequence.keys};
    ShortPairs pairs(tiles, rows);
    float sums[kWidth / 2] = {};
#pragma unroll(kKind == ScoreKind::kHstu ? 2 : 1)
    for (int chunk = 0, chunks = ceil_div(pairs.end(), kStagedKeys); chunk < chunks; ++chunk) {
      float scores[8] = {};
      staged.multiply(scores, q_chunks, chunk);
      if constexpr (kKind == ScoreKind::kHstuBias)
        add_hstu_biases<T>(scores, call, rows, chunk * kStagedKeys, entry_of(index, sequence));
      pairs.shape(scores, problem);
      apply_silu<T>(scores);
      uint32_t weights[4];
      pack_weights<T>(weights, scores);
      staged.add_values(sums, weights, chunk);
    }
    store_aligned<true>(sums, HstuRows<T>{}, problem, rows, sequence.first_query);
    memcpy(q_chunks, next, sizeof next);
  }
}

template <class T, int kWidth, ScoreKind kKind, bool kMayLook>
__global__ void __launch_bounds__(kScheduleThreads, kStagedBlocks)
    attention_staged(const __grid_constant__ AttentionCall call, PrepareGrid grid, int warp_bytes) {
  extern __shared__ __align__(1024) char shared[];
  if (call.list == nullptr) let_next_grid_start();
  prepare_and<1, kMayLook>(call, grid, [&](int index, const Sequence& sequence, int head) {
    char* const memory = shared + warp_index() * warp_bytes;
    if constexpr (is_hstu(kKind)) {
      attend_staged_hstu<T, kWidth, kKind>(call, memory, index, sequence, head);
    } else {
      attend_staged<T, kWidth, kKind>(call, memory, index, sequence, head);
    }
  });
}

template <class T, int kWidth, ScoreKind kKind, bool kMayLook = true>
void launch_staged(const Launch& launch, const AttentionCall& call) {
  const auto warp_bytes = [](int64_t keys) {
    return static_cast<int>(ceil_div<int64_t>(keys, kStagedKeys)) * StagedKeys<T, kWidth>::kChunkBytes;
  };
  resident_blocks<attention_staged<T, kWidth, kKind, kMayLook>>(launch.context, kScheduleThreads,
                                                                kPrepareWarps * warp_bytes(short_tiles(kWidth).limit));
  const int bytes = warp_bytes(lesser<int64_t>(call.tiling.short_limit, call.problem.key_side.rows));
  launch_prepare_kernel<attention_staged<T, kWidth, kKind, kMayLook>>(launch, call,
                                                                      {.shared_bytes = kPrepareWarps * bytes}, bytes);
}

}  // namespace serrate::cuda
