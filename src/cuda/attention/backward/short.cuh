// The gradients of short sequences: sm_80 and later, aligned 16-bit inputs. These are bound by memory, so every input
// is read once and every gradient written once, with no scratch.
//
// Work    A block takes a few key heads of a sequence. A team of 1, 2 or 4 warps takes a head, 16 rows for each warp.
// Steps   A warp loads its rows. As queries, they give P, dS and grad_q; as keys, they sum P and dS over the team.
// Coarse  A warp that has a row with a coarse lse goes through the keys once more first, for the row's statistics.
// Tails   Rows past the sequence's end are never read, and count as zeros.
#pragma once

#include "cuda/attention/backward/lane_gradients.cuh"
#include "cuda/attention/backward/score_gradients.cuh"
#include "cuda/attention/backward/warp_product.cuh"
#include "cuda/attention/forward/prepare.cuh"
#include "cuda/ptx/async_copy.cuh"

namespace serrate::cuda::backward {

static_assert(kShortWarps == kPrepareWarps && kShortWidth <= 2 * kShortLimit);

template <class T, int kWidth, ScoreKind kKind>
struct ShortTiles {
  PaddedTile<T, kShortLimit, kWidth> q, k, v, grad_out;
  // P and dS, side by side. Before them it holds `out`, and after them each gradient on its way to memory.
  PaddedTile<T, kShortLimit, 2 * kShortLimit> scores;
  union {
    float lse_and_gradient[kShortWarps][2][16];
    int32_t time_sums[kShortWarps][kKind == ScoreKind::kHstuBias ? kTimeSumWords : 1];
  };
};

// kGeneral stands for every option of the softmax, but dropout alone.
template <class T, int kWidth, ScoreKind kKind>
class ShortTeam {
  static constexpr bool kOptions = kKind == ScoreKind::kGeneral;
  static constexpr bool kIsHstu = is_hstu(kKind);
  using Sums = float[kWidth / 2];
  static constexpr bool kDrops = kKind == ScoreKind::kDropout;
  using Strip = ScoreStrip<T, 8, kOptions, kDrops>;

 public:
  __device__ __forceinline__ ShortTeam(const BackwardCall& call, const WorkEntry& entry,
                                       ShortTiles<T, kWidth, kKind>& tiles)
      : call_(call),
        problem_(call.problem.forward),
        entry_(entry),
        tiles_(tiles),
        team_shift_(lesser((greater(entry.queries, entry.keys) - 1) >> 4, 2)),
        row_(16 * warp_index()),
        first_(row_ & ((16 << team_shift_) - 1)) {}

  __device__ __forceinline__ void run(int first_kv_head) const {
    const int end = lesser(first_kv_head + call_.block_heads, problem_.kv_heads);
    for (; first_kv_head < end; first_kv_head += kShortWarps >> team_shift_) {
      const int kv_head = first_kv_head + (row_ >> (4 + team_shift_));
      run_head(kv_head, kv_head < end);
    }
  }

 private:
  enum Side { kQueries, kKeys };

  __device__ __forceinline__ void sync() const { team_shift_ == 0 ? __syncwarp() : __syncthreads(); }

  __device__ __forceinline__ void run_head(int kv_head, bool exists) const {
    const AttentionBackwardProblem& gradients = call_.problem;
    const bool has_queries = exists && first_ < entry_.queries;
    const bool has_keys = exists && first_ < entry_.keys;
    const int team = row_ - first_;
    const float value_factor = kIsHstu ? problem_.hstu.out_scale : 1;
    if (has_keys) {
      load(tiles_.k, problem_.k, kKeys, kv_head, problem_.head_dim);
      load(tiles_.v, problem_.v, kKeys, kv_head, problem_.value_dim);
    }
    Sums grad_k = {}, grad_v = {};
    int head = kv_head * call_.group_size;
    do {
      if (has_queries) load_queries(head);
      commit_copies();
      wait_copies<0>();
      sync();
      if (has_queries) kIsHstu ? weigh_by_silu(head) : weigh(head);
      sync();
      if (has_keys) {
        multiply(grad_v, down_rows(tiles_.scores, team, first_), down_rows(tiles_.grad_out, team, 0), entry_.queries);
        multiply(grad_k, down_rows(tiles_.scores, team, kShortLimit + first_), down_rows(tiles_.q, team, 0),
                 entry_.queries);
      }
      Sums grad_q = {};
      if (has_queries) {
        multiply(grad_q, along_rows(tiles_.scores, row_, kShortLimit), down_rows(tiles_.k, team, 0), entry_.keys);
      }
      sync();
      if (has_queries)
        store(gradients.grad_q, kQueries, head, problem_.head_dim, grad_q, problem_.scale * value_factor);
    } while (++head < (kv_head + 1) * call_.group_size);
    if (!has_keys) return;
    store(gradients.grad_k, kKeys, kv_head, problem_.head_dim, grad_k, problem_.scale * value_factor);
    store(gradients.grad_v, kKeys, kv_head, problem_.value_dim, grad_v, value_factor);
  }

  // The host has seen to it that rows and strides fit in 32 bits, which saves a quarter of this kernel's instructions.
  // As assembly, the sums are not split into parts that are kept, and spilled, between heads.
  template <class Element>
  __device__ __forceinline__ static Element* advance(Element* start, uint32_t count, uint32_t stride) {
    asm volatile("mad.wide.u32 %0, %1, %2, %0;" : "+l"(start) : "r"(count), "r"(stride * uint32_t{sizeof(Element)}));
    return start;
  }

  // Row `row` of the warp's.
  template <class Element>
  __device__ __forceinline__ Element* address(const HeadRows& tensor, Side side, int row, int head) const {
    const auto first = static_cast<uint32_t>(side == kKeys ? entry_.first_key : entry_.first_query) + first_;
    Element* entry = advance(static_cast<Element*>(tensor.data), entry_.sequence, tensor.batch_stride);
    return advance(advance(entry, head, tensor.head_stride), first + row, tensor.row_stride);
  }

  // Calls visit(in the tile, in the tensor, whether it exists) for the lane's 16-byte chunks of the warp's rows.
  template <class Tile, class Visit>
  __device__ __forceinline__ void for_each_chunk(Tile& tile, const HeadRows& tensor, Side side, int head, int dim,
                                                 Visit&& visit) const {
    const int column = 4 * lane_column();
    T* first = address<T>(tensor, side, lane_index() / 4, head) + column;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = lane_index() / 4 + 8 * half;
      if (half > 0) first = advance(first, 8, tensor.row_stride);
      const bool has_row = first_ + row < (side == kKeys ? entry_.keys : entry_.queries);
#pragma unroll
      for (int part = 0; part < kWidth; part += 32) {
        visit(&tile.rows[row_ + row][column + part], first + part, has_row && column + part < dim);
      }
    }
  }

  template <class Tile>
  __device__ __forceinline__ void load(Tile& tile, const HeadRows& tensor, Side side, int head, int dim) const {
    for_each_chunk(tile, tensor, side, head, dim,
                   [](T* to, const T* from, bool exists) { copy_async(shared_address(to), from, exists); });
  }

  __device__ __forceinline__ void store(const HeadRows& tensor, Side side, int head, int dim, Sums& sums,
                                        float factor) const {
#pragma unroll
    for (int i = 0; i < kWidth / 2; ++i) sums[i] *= factor;
    put_strip(tiles_.scores, row_, 0, sums);
    __syncwarp();
    for_each_chunk(tiles_.scores, tensor, side, head, dim, [](const T* from, T* to, bool exists) {
      const uint4 chunk = *reinterpret_cast<const uint4*>(from);
      if (exists) __stwb(reinterpret_cast<uint4*>(to), chunk);
    });
    __syncwarp();
  }

  __device__ __forceinline__ void load_queries(int head) const {
    load(tiles_.q, problem_.q, kQueries, head, problem_.head_dim);
    load(tiles_.grad_out, call_.problem.grad_out, kQueries, head, problem_.value_dim);
    if constexpr (kIsHstu) return;
    load(tiles_.scores, problem_.out, kQueries, head, problem_.value_dim);
    if (lane_index() >= lesser(entry_.queries - first_, 16)) return;
    const auto load_term = [&](int which, const HeadRows& tensor) {
      copy_async<4>(shared_address(&tiles_.lse_and_gradient[row_ / 16][which][lane_index()]),
                    address<float>(tensor, kQueries, lane_index(), head), true);
    };
    load_term(0, problem_.lse);
    if (call_.problem.grad_lse.data != nullptr) load_term(1, call_.problem.grad_lse);
  }

  __device__ __forceinline__ float saved_lse(int row) const { return tiles_.lse_and_gradient[row_ / 16][0][row]; }
  __device__ __forceinline__ float grad_lse(int row) const {
    return call_.problem.grad_lse.data != nullptr ? tiles_.lse_and_gradient[row_ / 16][1][row] : 0;
  }
  __device__ __forceinline__ bool is_coarse_row(int row) const {
    return first_ + row < entry_.queries && is_coarse(saved_lse(row), problem_.dtype);
  }

  __device__ __forceinline__ void find_terms(int head, RowTerms (&terms)[2]) const {
    float dots[8] = {};  // Of every row of grad_out with every row of out. The diagonal is wanted.
    add_dots(dots, along_rows(tiles_.grad_out, row_), along_rows(tiles_.scores, row_));
    const int own = lane_index() / 4;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float dot = __shfl_sync(kAllLanes, (own & 1) == 0 ? dots[6 * half] : dots[6 * half + 1], own >> 1, 4);
      const int row = own + 8 * half;
      if (first_ + row < entry_.queries) terms[half] = RowTerms::of<T>(saved_lse(row), grad_lse(row), dot);
    }
    if (__any_sync(kAllLanes, is_coarse_row(lane_index() % 16))) [[unlikely]] {
      recompute_terms(head, terms);
    }
    if (call_.problem.grad_sinks) {
      const int row = first_ + own + 4 * lane_column();
      if (lane_column() < 4 && row < entry_.queries) {
        keep_sink_term<T>(call_, call_.scratch.index(entry_.sequence, entry_.first_query + row, head), head,
                          lane_column() == 0 ? terms[0] : terms[1]);
      }
    }
    __syncwarp();
  }

  __device__ __forceinline__ void recompute_terms(int head, RowTerms (&terms)[2]) const {
    RowSums<T> sums[2];
#pragma unroll 1
    for (int key = 0; key < entry_.keys; key += 16)
      strip_at(key).add_to(sums, call_, strip_rows(entry_, head, first_), key);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      sums[half].merge_quad(call_);
      const int row = lane_index() / 4 + 8 * half;
      if (is_coarse_row(row)) terms[half] = sums[half].terms(call_, head, grad_lse(row));
    }
  }

  // The warp's queries, against 16 keys.
  __device__ __forceinline__ Strip strip_at(int key) const {
    const int team = row_ - first_;
    Strip strip;
    add_dots(strip.weights, along_rows(tiles_.q, row_), along_rows(tiles_.k, team + key));
    add_dots(strip.gradients, along_rows(tiles_.grad_out, row_), along_rows(tiles_.v, team + key));
    return strip;
  }

  __device__ __forceinline__ void weigh(int head) const {
    RowTerms terms[2];
    find_terms(head, terms);
    const auto mask =
        kDrops ? AttentionMask(problem_.dropout, uniform(entry_.sequence), uniform(head)) : AttentionMask();
#pragma unroll 1
    for (int key = 0; key < entry_.keys; key += 16) {
      Strip strip = strip_at(key);
      strip.differentiate(call_, strip_rows(entry_, head, first_), key, terms, kDrops ? &mask : nullptr);
      if (const TermGradient& table = call_.problem.grad_relative_bias; kOptions && table) {
        add_diagonals(table.data + head * table.head_stride, table.column_stride,
                      table_window<8>(problem_, strip_rows(entry_, head, first_), key), strip.gradients);
      }
      if constexpr (kOptions) add_bias_gradients<false>(call_, entry_, head, first_, key, strip.gradients);
      strip.apply_cap(problem_);
      put(strip, key);
    }
  }

  __device__ __forceinline__ void weigh_by_silu(int head) const {
    const LaneRows rows = strip_rows(entry_, head, first_);
    ShortPairs pairs(HstuTiles::of(problem_, entry_), rows);
    const int end = pairs.end();
#pragma unroll 1
    for (int key = 0; key < entry_.keys; key += 16) {
      if (key >= end) {
        put({}, key);
        continue;
      }
      Strip strip = strip_at(key);
      TimeBuckets<8> buckets;
      if constexpr (kKind == ScoreKind::kHstuBias)
        buckets = add_hstu_biases<T>(strip.weights, call_.listing, rows, key, entry_);
      pairs.shape(strip.weights, problem_);
      strip.differentiate_silu();
      put(strip, key);
      if constexpr (kKind == ScoreKind::kHstuBias)
        add_hstu_gradients(call_, head, table_window<8>(problem_, rows, key), buckets, strip.gradients,
                           tiles_.time_sums[row_ / 16]);
    }
  }

  __device__ __forceinline__ void put(const Strip& strip, int key) const {
    put_strip(tiles_.scores, row_, key, strip.weights);
    put_strip(tiles_.scores, row_, kShortLimit + key, strip.gradients);
  }

  template <class A, class B>
  __device__ __forceinline__ static void add_dots(float (&dots)[8], A a, B b) {
    add_product<T, kWidth / 16>(dots, a, b, kWidth, true);
  }

  template <class A, class B>
  __device__ __forceinline__ static void multiply(Sums& sums, A a, B b, int depth) {
    add_product<T, 1>(sums, a, b, depth, true);
  }

  const BackwardCall& call_;
  const AttentionProblem& problem_;
  const WorkEntry& entry_;
  ShortTiles<T, kWidth, kKind>& tiles_;
  int team_shift_;  // The logarithm of a team's warps.
  int row_;         // The warp's first in the tiles.
  int first_;       // The same in the sequence.
};

}  // namespace serrate::cuda::backward
