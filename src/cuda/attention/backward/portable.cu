// The general kernel for long sequences, with mma.sync: sm_80 and later, any option, type, head size and layout.
//
// Work    Persistent blocks walk the items of work.hpp.
// Step    Each warp turns a strip of the scores into P and dS, which go to shared memory. Then each takes a strip of
//         grad_v, of grad_k, and, while the next step's Q and dO load, of grad_q.
// Coarse  If some row's lse is coarse, the blocks first share out the tiles of queries, recompute the statistics of
//         such rows, and wait for one another. After another long kernel, only those rows' sequences are work.
// Wide    A launch computes one slice of the gradients' columns. For the scores, every slice passes through the tiles.
// Tails   Rows past a sequence's end and columns past the head size load as zeros: 0 * NaN would be NaN.
#include "cuda/attention/backward/kernels.hpp"
#include "cuda/attention/backward/score_gradients.cuh"
#include "cuda/attention/backward/shared_sum.cuh"
#include "cuda/attention/backward/term_gradients.cuh"
#include "cuda/attention/backward/warp_product.cuh"
#include "cuda/attention/backward/work_reader.cuh"
#include "cuda/attention/forward/work_writer.cuh"
#include "cuda/ptx/async_copy.cuh"
#include "cuda/ptx/float_types.cuh"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda::backward {
namespace {

// Up to this width, a multiprocessor has the shared memory for two blocks, which is worth a few spilled registers.
#if __CUDA_ARCH__ >= 900 && __CUDA_ARCH__ < 1200
constexpr int kWidestPaired = 128;
#else
constexpr int kWidestPaired = 64;
#endif

template <class T, int kWidth, bool kHstu>
struct PortableTiles {
  static constexpr int kSide = portable_tile(kWidth, std::is_same_v<T, float>).keys;
  static constexpr int kThreads = kSide == 64 ? 256 : 128;
  static constexpr int kStrips = kSide / 16;
  static constexpr int kParts = kThreads / kWarpSize / kStrips;  // The warps that share a strip's columns.

  PaddedTile<T, kSide, kWidth> q, k, v, grad_out;
  union {
    struct {
      PaddedTile<T, kSide, kSide> weights, gradients;
    } operands;
    PaddedTile<float, kSide, kSide> term_gradients;
    RowSums<T> row_sums[kParts][kSide];
  };
  float lse[kSide], minus_delta[kSide], shift[kSide];
  float diagonals[2 * kSide];
  float time_sums[kHstu ? kThreads / kWarpSize : 1][kHstu ? kTimeBuckets : 1];
  KeyItem item;
  QueryItem query_item;
};

// The slow way, for rows that are not aligned.
template <class Word>
__device__ __noinline__ void copy_elements(Word* tile, int stride, int rows, int width, Rows<Word> source) {
#pragma unroll 2
  for (int index = static_cast<int>(threadIdx.x); index < rows * width; index += static_cast<int>(blockDim.x)) {
    const int row = index >> (__ffs(width) - 1);
    const int column = index & (width - 1);
    const bool exists = row < source.rows && column < source.columns;
    tile[row * stride + column] = exists ? __ldg(source.from(row, column).first) : Word{};
  }
}

template <class T, int kWidth, bool kHstu, bool kSliced>
class PortableBlock {
  using Tiles = PortableTiles<T, kWidth, kHstu>;
  static constexpr int kSide = Tiles::kSide;
  static constexpr StepTile kTile{kSide, kSide};
  static constexpr int kStrips = Tiles::kStrips;
  static constexpr int kParts = Tiles::kParts;
  static constexpr int kColumns = kWidth / kParts;
  static constexpr int kScoreKeys = greater(kSide / kParts, 16);
  static constexpr int kUnrolled = std::is_same_v<T, float> ? 1 : 2;
  using Strip = ScoreStrip<T, kScoreKeys / 2>;

 public:
  __device__ __forceinline__ PortableBlock(const BackwardCall& call, Tiles& tiles, const WorkEntry& entry)
      : call_(call),
        problem_(call.problem.forward),
        tiles_(tiles),
        entry_(entry),
        row_(warp_index() % kStrips * 16),
        part_(warp_index() / kStrips) {}

  __device__ __forceinline__ void run_tile(int key) const {
    const HstuWalk pairs{kHstu ? HstuTiles::of(problem_, entry_) : HstuTiles{}, kTile, key};
    const QueryWalk walk = kHstu ? QueryWalk{pairs.first(), 0} : query_walk(problem_, kTile, entry_, key);
    // The first kernel has zeroed the keys that no query sees, but for HSTU's.
    if (!kHstu && walk.first < walk.last) return;
    const int kv_head = tiles_.item.kv_head;
    const int first_head = kv_head * call_.group_size;
    __syncthreads();
    if (walk.first >= walk.last) {
      if constexpr (!kSliced) load_keys(kv_head, key);
      load_queries(first_head, walk.first);
    }
    float grad_k[kColumns / 2] = {};
    float grad_v[kColumns / 2] = {};
    int32_t* unreported = nullptr;
    for (int head = first_head, query = walk.first; query >= walk.last;) {
      weigh(head, query, key, unreported, pairs.tiles);
      const int queries = lesser(entry_.queries - query, kSide);
      if (slice() + column() < problem_.value_dim) {
        multiply(grad_v, down_rows(tiles_.operands.weights, 0, row_), down_rows(tiles_.grad_out, 0, column()), queries);
      }
      if (slice() + column() < problem_.head_dim) {
        multiply(grad_k, down_rows(tiles_.operands.gradients, 0, row_), down_rows(tiles_.q, 0, column()), queries);
      }
      const ReductionOrder order =
          kHstu ? pairs.order(query) : reduction_order(kTile, stepped_keys(problem_, kTile, entry_, query), key);
      int32_t* shares = tiles_.item.has_all_keys() ? nullptr : call_.scratch.shares + scratch_index(head, query);
      if (threadIdx.x == 0 && shares != nullptr && order.rank > 0) {
        await_shares(shares, order.awaited(call_.problem.deterministic));
      }
      __syncthreads();
      const bool is_last_head = head + 1 == first_head + call_.group_size;
      const int next_head = is_last_head ? first_head : head + 1;
      const int next_query = !is_last_head ? query : kHstu ? pairs.after(query) : query - kSide;
      if (next_query >= walk.last) load_queries(next_head, next_query);
      if (slice() + column() < problem_.head_dim) add_share(head, query, key, order);
      unreported = order.is_last ? nullptr : shares;
      head = next_head;
      query = next_query;
    }
    sync_and_report(unreported);
    store(key_rows<T>(call_.problem.grad_k, entry_, kv_head, problem_.head_dim), key, grad_k, dot_factor());
    store(key_rows<T>(call_.problem.grad_v, entry_, kv_head, problem_.value_dim), key, grad_v, value_factor());
  }

  // Writes the terms of the coarse rows in a tile of queries, and clears its count of shares: the kernel before may
  // have larger tiles. Where delta was left to the Hopper kernel, every row is recomputed.
  __device__ __forceinline__ void recompute_rows(int head, int query) const {
    const int own = query + static_cast<int>(threadIdx.x);
    const bool has_coarse_row =
        threadIdx.x < kSide && own < entry_.queries &&
        (call_.leaves_delta(entry_) || is_coarse(row_value(problem_.lse, entry_, head, own), problem_.dtype));
    if (threadIdx.x == 0) call_.scratch.shares[scratch_index(head, query)] = 0;
    if (__syncthreads_or(has_coarse_row) == 0) return;
    const LaneRows rows = strip_rows(entry_, head, query + row_);
    const KeyRange seen = visible_keys(problem_, entry_.queries, entry_.keys, query, kSide).to_some;
    const int first_key = seen.begin & -kSide;
    RowSums<T> sums[2];
#pragma unroll 1
    for (int key = first_key; key < seen.end; key += kSide) {
      if constexpr (!kSliced) {
        if (key == first_key) load_query_tiles(head, query);
        load_keys(head / call_.group_size, key);
        commit_copies();
        wait_copies<0>();
        __syncthreads();
      }
      Strip strip;
      multiply_slices(strip, head, query, key);
      if (has_scores(query, key)) strip.add_to(sums, call_, rows, key + first_score());
      __syncthreads();
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      sums[half].merge_quad(call_);
      if (lane_column() == 0) tiles_.row_sums[part_][rows.query[half] - query] = sums[half];
    }
    __syncthreads();
    if (!has_coarse_row) return;
    RowSums<T> whole;
#pragma unroll
    for (int part = 0; part < kParts; ++part) whole.merge(call_, tiles_.row_sums[part][threadIdx.x]);
    keep_row_terms<T>(call_, scratch_index(head, own), head,
                      whole.terms(call_, head, row_value(call_.problem.grad_lse, entry_, head, own)));
  }

 private:
  __device__ __forceinline__ float value_factor() const { return kHstu ? problem_.hstu.out_scale : 1; }
  __device__ __forceinline__ float dot_factor() const { return problem_.scale * value_factor(); }
  __device__ __forceinline__ int slice() const { return kSliced ? call_.first_column : 0; }
  __device__ __forceinline__ int column() const { return part_ * kColumns; }
  __device__ __forceinline__ int first_score() const { return part_ * kScoreKeys; }

  // Whether the warp's strip of a step's scores holds any of the sequence's.
  __device__ __forceinline__ bool has_scores(int query, int key) const {
    return first_score() < kSide && query + row_ < entry_.queries && key + first_score() < entry_.keys;
  }

  __device__ __forceinline__ void multiply_rows(Strip& strip, int first = 0) const {
    const auto depth = [&](int dim) { return kSliced ? lesser(dim - first, kWidth) : dim; };
    multiply(strip.weights, along_rows(tiles_.q, row_), along_rows(tiles_.k, first_score()), depth(problem_.head_dim));
    multiply(strip.gradients, along_rows(tiles_.grad_out, row_), along_rows(tiles_.v, first_score()),
             depth(problem_.value_dim));
  }

  // By the whole block, which must have done with the tiles. They are left with the gradients' slice.
  __device__ __forceinline__ void multiply_slices(Strip& strip, int head, int query, int key) const {
    if constexpr (kSliced) {
#pragma unroll 1
      for (int index = 0; index < call_.slices(); ++index) {
        const int first = call_.slice_column(index);
        if (index > 0) __syncthreads();
        load_keys(head / call_.group_size, key, first);
        load_query_tiles(head, query, first);
        commit_copies();
        wait_copies<0>();
        __syncthreads();
        if (has_scores(query, key)) multiply_rows(strip, first);
      }
    } else if (has_scores(query, key)) {
      multiply_rows(strip);
    }
  }

  __device__ __forceinline__ int64_t scratch_index(int head, int query) const {
    return call_.scratch.index(entry_.sequence, entry_.first_query + query, head);
  }

  __device__ __forceinline__ static void sync_and_report(int32_t* shares) {
    __syncthreads();
    if (threadIdx.x == Tiles::kThreads - 1 && shares != nullptr) report_share(shares);
  }

  __device__ __forceinline__ void load(PaddedTile<T, kSide, kWidth>& tile, const Rows<T>& source) const {
    if (!call_.inputs_aligned) {
      return copy_elements(tile.rows[0], sizeof tile.rows[0] / sizeof(T), kSide, kWidth, source);
    }
    constexpr int kElements = 16 / sizeof(T);
    constexpr int kChunks = kWidth / kElements;
    constexpr int kPassRows = Tiles::kThreads / kChunks;
    const int row = static_cast<int>(threadIdx.x / kChunks);
    const int column = static_cast<int>(threadIdx.x % kChunks) * kElements;
    const Rows<T> own = source.from(row, column);
    const int rows = own.columns > 0 ? own.rows : 0;
#pragma unroll
    for (int pass = 0; pass < kSide; pass += kPassRows) {
      copy_async(shared_address(&tile.rows[row + pass][column]), own.from(pass, 0).first, pass < rows);
    }
  }

  __device__ __forceinline__ void load_keys(int kv_head, int key, int first = 0) const {
    load(tiles_.k, key_rows<T>(problem_.k, entry_, kv_head, problem_.head_dim).from(key, first));
    load(tiles_.v, key_rows<T>(problem_.v, entry_, kv_head, problem_.value_dim).from(key, first));
  }

  __device__ __forceinline__ void load_query_tiles(int head, int query, int first = 0) const {
    load(tiles_.q, query_rows<T>(problem_.q, entry_, head, problem_.head_dim).from(query, first));
    load(tiles_.grad_out, query_rows<T>(call_.problem.grad_out, entry_, head, problem_.value_dim).from(query, first));
  }

  __device__ __forceinline__ void load_queries(int head, int query) const {
    if constexpr (!kSliced) load_query_tiles(head, query);
    if (!kHstu && threadIdx.x < kSide) {
      const int row = query + static_cast<int>(threadIdx.x);
      const int64_t index = scratch_index(head, row);
      const auto load_term = [&](float* terms, const float* scratch) {
        copy_async<4>(shared_address(terms + threadIdx.x), scratch + index, row < entry_.queries);
      };
      load_term(tiles_.lse, call_.scratch.lse);
      load_term(tiles_.minus_delta, call_.scratch.minus_delta);
      load_term(tiles_.shift, call_.scratch.shift);
    }
    commit_copies();
  }

  // Waits for the loads, and leaves P and dS in shared memory.
  __device__ __forceinline__ void weigh(int head, int query, int key, int32_t* unreported,
                                        const HstuTiles& pairs) const {
    const LaneRows rows = strip_rows(entry_, head, query + row_);
    wait_copies<0>();
    sync_and_report(unreported);
    const int first = first_score();
    Strip strip;
    const bool is_needed = has_scores(query, key);
    multiply_slices(strip, head, query, key);
    if (is_needed && kHstu) {
      add_hstu_biases<T>(strip.weights, call_.listing, rows, key + first, entry_);
      halve_scores(strip.weights, problem_);
      hide_pairs(strip.weights, pairs, rows, key + first);
      strip.differentiate_silu();
    } else if (is_needed) {
      RowTerms terms[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int row = rows.query[half] - query;
        if (rows.query[half] < rows.queries)
          terms[half] = {tiles_.lse[row], -tiles_.minus_delta[row], tiles_.shift[row]};
      }
      strip.differentiate(call_, rows, key + first, terms);
    }
    if (call_.has_term_gradients()) {
      auto& tile = tiles_.term_gradients;
      if (is_needed) put_strip(tile, row_, first, strip.gradients);
      __syncthreads();
      const GradientTile cut{tile.rows[0], sizeof tile.rows[0] / sizeof(float), lesser(rows.queries - query, kSide),
                             lesser(rows.keys - key, kSide), kHstu ? dot_factor() : 1};
      add_term_gradients(call_, entry_, head, query, key, cut, tiles_.diagonals);
      if constexpr (kHstu) {
        if (call_.problem.grad_time_bias) add_time_gradients(call_, entry_, head, query, key, cut, tiles_.time_sums);
      }
      __syncthreads();
    }
    if (is_needed && !kHstu) strip.apply_cap(problem_);
    if (first < kSide) {
      put_strip(tiles_.operands.weights, row_, first, strip.weights);
      put_strip(tiles_.operands.gradients, row_, first, strip.gradients);
    }
    __syncthreads();
  }

  __device__ __forceinline__ void add_share(int head, int query, int key, ReductionOrder order) const {
    const RowScratch& scratch = call_.scratch;
    const SharedSum<kColumns / 2> sum(scratch.sums + scratch_index(head, query) * scratch.sum_columns,
                                      lesser(entry_.queries - query, kSide), scratch.sum_columns, row_, column());
    float grad_q[kColumns / 2] = {};
    if (order.is_last && order.rank > 0) sum.load(grad_q);
    multiply(grad_q, along_rows(tiles_.operands.gradients, row_), down_rows(tiles_.k, 0, column()),
             lesser(entry_.keys - key, kSide));
    if (order.is_last) {
      store(query_rows<T>(call_.problem.grad_q, entry_, head, problem_.head_dim), query, grad_q, dot_factor());
    } else {
      order.rank == 0 ? sum.store(grad_q) : sum.add(grad_q);
    }
  }

  template <int kCount, class A, class B>
  __device__ __forceinline__ void multiply(float (&sums)[kCount], A a, B b, int depth) const {
    add_product<T, kUnrolled>(sums, a, b, depth, !problem_.allow_tf32);
  }

  __device__ __forceinline__ void store(const Rows<T>& rows, int first, const float (&sums)[kColumns / 2],
                                        float factor) const {
    store_strip(rows.from(first + row_, slice() + column()), sums, factor, call_.outputs_aligned);
  }

  const BackwardCall& call_;
  const AttentionProblem& problem_;
  Tiles& tiles_;
  const WorkEntry& entry_;
  int row_;  // The first of the warp's strip.
  int part_;
};

// Where a block stands within a slice: the sequences and heads that it must take alone, and in order.
struct SliceCursor {
  uint32_t slice = 0;
  uint32_t left = 0;
};

// One warp finds the block's next item, which has no queries if the work has run out.
__device__ __noinline__ void take_item(const BackwardCall& call, SliceCursor& cursor, KeyItem& item) {
  const auto post = [&](const KeyItem& next) {
    if (lane_index() == 0) item = next;
  };
  if (call.kernel != LongKernel::kGeneral) {
    const KeyItems items(call);
    for (;;) {
      const uint32_t half = uniform(claim(&call.coarse_work->next_half));
      if (half / 2 >= items.count()) return post({});
      KeyItem next = items[half / 2];
      next.keys = half_of(call.schedule, next, half % 2 == 1);
      if (call.has_coarse_row[next.entry.sequence] != 0 && next.keys.begin < next.keys.end) return post(next);
    }
  }
  if (!call.serial) {
    const uint32_t number = uniform(claim_item(call));
    const KeyItems items(call);
    return post(number < items.count() ? items[number] : KeyItem{});
  }
  const AttentionProblem& problem = call.problem.forward;
  const auto batch = static_cast<uint32_t>(problem.batch);
  const uint32_t hands = call.serial.batch ? call.serial.table_copies : batch;
  const uint32_t heads = call.serial.heads ? problem.kv_heads : 1;
  const uint32_t head_slices = problem.kv_heads / heads;
  for (;;) {
    if (cursor.left == 0) {
      cursor.slice = uniform(claim_item(call));
      if (cursor.slice >= hands * head_slices) return post({});
      cursor.left = ceil_div(batch - cursor.slice / head_slices, hands) * heads;
    }
    --cursor.left;
    const int index = static_cast<int>(cursor.slice / head_slices + cursor.left / heads * hands);
    const int kv_head = static_cast<int>(cursor.slice % head_slices + cursor.left % heads);
    Sequence sequence;
    if (read_checked(call.listing, index, sequence) || sequence.queries == 0) continue;
    return post({entry_of(index, sequence), kv_head, {0, sequence.keys}});
  }
}

// One warp finds the block's next tile of queries. It is empty if its sequence has no coarse row, and that sequence has
// no queries if the tiles have run out.
__device__ __noinline__ void take_query_item(const BackwardCall& call, QueryItem& item) {
  const WorkList& list = *call.listing.list;
  const uint32_t number = uniform(claim(&call.coarse_work->next_tile));
  QueryItem next{};
  if (number < list.items) {
    next = query_item(call, list.entries, number);
    if (call.has_coarse_row[next.entry.sequence] == 0) next.end = next.first;
  }
  if (lane_index() == 0) item = next;
}

// Returns once every block's rows are written. A block waits only for tiles that running blocks hold.
template <bool kSliced, class T, int kWidth>
__device__ __forceinline__ void recompute_coarse_rows(const BackwardCall& call,
                                                      PortableTiles<T, kWidth, false>& tiles) {
  const QueryItem& item = tiles.query_item;
  int32_t done = 0;
  for (;; ++done) {
    if (warp_index() == 0) take_query_item(call, tiles.query_item);
    __syncthreads();
    if (item.entry.queries == 0) break;
#pragma unroll 1
    for (int query = item.first; query < item.end; query += tiles.kSide) {
      PortableBlock<T, kWidth, false, kSliced>(call, tiles, item.entry).recompute_rows(item.head, query);
    }
    __syncthreads();
  }
  if (threadIdx.x == 0) {
    __threadfence();
    atomicAdd(&call.coarse_work->tiles_done, done);
    await_shares(&call.coarse_work->tiles_done, static_cast<int32_t>(call.listing.list->items));
  }
  __syncthreads();
}

template <class T, int kWidth, bool kHstu, bool kSliced>
__global__ void __launch_bounds__(PortableTiles<T, kWidth, kHstu>::kThreads, kWidth <= kWidestPaired ? 2 : 1)
    attention_backward_portable(const __grid_constant__ BackwardCall call) {
  using Tiles = PortableTiles<T, kWidth, kHstu>;
  extern __shared__ __align__(16) char shared[];
  Tiles& tiles = *reinterpret_cast<Tiles*>(shared);
  let_next_grid_start();
  wait_for_prior_grid();
  if constexpr (!kHstu) {
    if (call.coarse_work->exists != 0) [[unlikely]] {
      recompute_coarse_rows<kSliced>(call, tiles);
    } else if (call.kernel != LongKernel::kGeneral) {
      return;
    }
  }
  for (SliceCursor cursor;;) {
    if (warp_index() == 0) take_item(call, cursor, tiles.item);
    __syncthreads();
    if (tiles.item.entry.queries == 0) return;
    for (int key = tiles.item.keys.begin; key < tiles.item.keys.end; key += Tiles::kSide) {
      PortableBlock<T, kWidth, kHstu, kSliced>(call, tiles, tiles.item.entry).run_tile(key);
    }
    __syncthreads();
  }
}

}  // namespace

void launch_portable(const Launch& launch, const BackwardCall& call, int64_t most_items) {
  with_narrow_float_type(call.problem.forward.dtype, [&](auto element) {
    with_width<64, kSliceWidth>(call.problem.forward, [&](auto width) {
      static_assert(hopper_tile(width()).keys == 2 * portable_tile(width(), false).keys);  // For half_of().
      const auto run = [&](auto is_hstu, auto is_sliced) {
        using Tiles = PortableTiles<decltype(element), width(), is_hstu()>;
        static_assert(sizeof(Tiles) <= 99 * 1024);
        launch_persistent<attention_backward_portable<decltype(element), width(), is_hstu(), is_sliced()>>(
            launch, most_items, Tiles::kThreads, sizeof(Tiles), call);
      };
      if constexpr (width() == kSliceWidth) {
        if (is_wide(call.problem.forward)) return run(std::false_type{}, std::true_type{});
      }
      call.problem.forward.hstu ? run(std::true_type{}, std::false_type{}) : run(std::false_type{}, std::false_type{});
    });
  });
}

}  // namespace serrate::cuda::backward
