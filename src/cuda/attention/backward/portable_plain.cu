// The gradients of long sequences with mma.sync, for plain scores of aligned 16-bit rows. Reads of shared memory bound
// such a kernel, so the scores are transposed, which leaves P and dS in registers as the next product's operands.
//
// Work    Persistent blocks walk the items of work.hpp. Sequences with a coarse row are left to portable.cu.
// Pairs   Two warps share each strip of keys, so that the strip is twice as tall as one warp's registers would allow.
//         The first takes K Q^T, P and grad_v. The second takes V dO^T, and with the first's P, dS and grad_k.
// Step    There is one barrier. The first warps then start at once, while the second ones load the next step's Q and
//         dO. Each warp also takes a part of the last step's grad_q: the second ones before their own products, and the
//         first ones after, so that one multiplies while the other exponentiates. The first ones end by handling the
//         semaphores.
#include <bit>
#include <utility>

#include "cuda/attention/backward/gradient_rows.cuh"
#include "cuda/attention/backward/kernels.hpp"
#include "cuda/attention/backward/shared_sum.cuh"
#include "cuda/attention/backward/work_reader.cuh"
#include "cuda/attention/common/mask.cuh"
#include "cuda/attention/forward/portable_loads.cuh"
#include "cuda/attention/forward/tiles.hpp"
#include "cuda/ptx/barrier.cuh"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda::backward {
namespace {

constexpr int kPairs = 4;
constexpr int kLoaders = kPairs * kWarpSize;  // The second warps, which come first in the block.

// Where a step's share of grad_q goes.
struct SharePlan {
  float* sums;
  ReductionOrder order;
  int32_t* to_report;  // Null if no other block waits for it.
};

// Each inner [2] is for the first and the second warps of the pairs. Each outer one is for even and odd steps.
template <int kTileWidth, bool kIsTall>
struct PlainTiles {
  static constexpr int kWidth = kTileWidth;
  static constexpr StepTile kTile = plain_tile(kWidth, kIsTall);
  static constexpr int kThreads = 2 * kLoaders;
  static constexpr int kLeastBlocks = kWidth == 32 ? 2 : 1;  // On a multiprocessor, which caps the registers.
  using Keys = SharedTile<kTile.keys, 2 * kWidth>;
  using Queries = SharedTile<kTile.queries, 2 * kWidth>;
  using Scores = SharedTile<kTile.keys, 2 * kTile.queries>;

  char keys[2][Keys::kBytes];           // K and V.
  char queries[2][2][Queries::kBytes];  // Q and dO.
  char scores[2][Scores::kBytes];       // P^T, and then dS^T.
  float terms[2][2][kTile.queries];     // lse and minus_delta.
  SharePlan shares[2];
  KeyItem item;
  Barrier weights_stored[kPairs];  // compute-sanitizer follows these, and not bar.arrive.
};

// An operand in a swizzled tile, from `row` and `column` on. Its summed axis runs down the rows, or else along them.
template <class Tile, bool kIsB, bool kDown>
class TileOperand {
 public:
  __device__ __forceinline__ explicit TileOperand(const char* tile, int row = 0, int column = 0) {
    const int low = lane_index() / 8 % 2, high = lane_index() / 16;
    start_ = shared_address(tile) + Tile::offset(row + lane_index() % 8 + 8 * (kIsB == kDown ? low : high),
                                                 column / 8 + (kIsB == kDown ? high : low));
  }

  // 16x16 elements, as the A operand of mma.cuh or as two B operands. Both places count in sixteens.
  __device__ __forceinline__ void load(uint32_t (&words)[4], int outer, int depth) const {
    if constexpr (kDown) {
      load_matrices_transposed(words, Tile::advance(start_, 16 * depth, outer));
    } else {
      load_matrices(words, Tile::advance(start_, 16 * outer, depth));
    }
  }

 private:
  uint32_t start_;
};

// The A operand of a product with the packed scores.
template <int kStrips, int kWords>
struct PackedScores {
  uint32_t words[kStrips][kWords];

  __device__ __forceinline__ void load(uint32_t (&to)[4], int strip, int depth) const {
    memcpy(to, &words[strip][4 * depth], sizeof to);
  }
};

// sums += a * b, over the sixteens from `first` to `end`.
template <class T, int kStrips, int kCount, class A, class B>
__device__ __forceinline__ void add_product(float (&sums)[kStrips][kCount], const A& a, const B& b, int first,
                                            int end) {
#pragma unroll
  for (int depth = first; depth < end; ++depth) {
    uint32_t left[kStrips][4];
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) a.load(left[strip], strip, depth);
#pragma unroll
    for (int part = 0; part < kCount / 8; ++part) {
      uint32_t right[4];
      b.load(right, part, depth);
#pragma unroll
      for (int i = 0; i < 2 * kStrips; ++i)
        mma<T>(&sums[i / 2][8 * part + i % 2 * 4], left[i / 2], right[i % 2 * 2], right[i % 2 * 2 + 1]);
    }
  }
}

// One tile of keys.
template <class T, class Tiles>
class PlainBlock {
  static constexpr int kWidth = Tiles::kWidth;
  static constexpr StepTile kTile = Tiles::kTile;
  static constexpr int kPairKeys = kTile.keys / kPairs;
  static constexpr int kStrips = kPairKeys / 16;
  static constexpr int kCount = kTile.queries / 2;
  // A warp's part of grad_q has 32 columns. Some warps have none in heads of 32 and 96.
  static constexpr int kShareParts = std::bit_ceil<uint32_t>(kWidth) / 32;
  static constexpr int kShareStrips = ceil_div(kTile.queries / 16 * kShareParts, 2 * kPairs);
  // dS is made from the rounded P, so float16's small weights must not be subnormal.
  static constexpr int kLift = kIsHalf<T> ? 14 : 0;
  static constexpr float kLowering = 1.0F / (1 << kLift);
  using Packed = PackedScores<kStrips, kCount / 2>;

  struct Step {
    int head;
    int query;
  };

 public:
  __device__ __forceinline__ PlainBlock(const BackwardCall& call, Tiles& tiles, int key)
      : call_(call),
        problem_(call.problem.forward),
        tiles_(tiles),
        entry_(tiles.item.entry),
        key_(key),
        role_(1 - warp_index() / kPairs),
        pair_(warp_index() % kPairs) {}

  // `parity` is that of the pair's barrier.
  __device__ __forceinline__ void run(uint32_t& parity) const {
    const QueryWalk walk = query_walk(problem_, kTile, entry_, key_);
    if (walk.first < walk.last) return;  // The first kernel has zeroed these keys' gradients.
    const int kv_head = tiles_.item.kv_head;
    const int first_head = kv_head * call_.group_size;
    Step step{first_head, walk.first}, last{0, -1};
    __syncthreads();
    if (role_ == 1) {
      load<typename Tiles::Keys>(tiles_.keys[0], key_rows<T>(problem_.k, entry_, kv_head, problem_.head_dim), key_);
      load<typename Tiles::Keys>(tiles_.keys[1], key_rows<T>(problem_.v, entry_, kv_head, problem_.value_dim), key_);
      load_queries(step, 0);
    }

    float sums[kStrips][kWidth / 2] = {};
    int32_t* unreported = nullptr;
    // The loop's last turn only ends the last step.
#pragma unroll 1
    for (int stage = 0; last.query >= walk.last || step.query >= walk.last; stage ^= 1) {
      wait_copies<0>();
      __syncthreads();
      const bool is_last_head = step.head + 1 == first_head + call_.group_size;
      const Step next = is_last_head ? Step{first_head, step.query - kTile.queries} : Step{step.head + 1, step.query};
      if (role_ == 1) {
        if (next.query >= walk.last) load_queries(next, stage ^ 1);
        if (last.query >= walk.last) add_share(last, stage ^ 1);
      }
      if (step.query >= walk.last && first_key() < entry_.keys) add_step(sums, step, stage, parity ^= 1);
      if (threadIdx.x == 2 * kLoaders - 1) {
        if (unreported != nullptr) report_share(unreported);
        unreported = last.query >= walk.last ? tiles_.shares[stage ^ 1].to_report : nullptr;
      }
      __syncwarp();
      if (role_ == 0 && last.query >= walk.last) add_share(last, stage ^ 1);
      if (threadIdx.x == kLoaders && step.query >= walk.last) plan_share(step, stage);
      __syncwarp();
      last = step;
      step = next;
    }
    __syncthreads();
    if (unreported != nullptr) report_share(unreported);
    __syncwarp();
    const Rows<T> out = role_ == 0 ? key_rows<T>(call_.problem.grad_v, entry_, kv_head, problem_.value_dim)
                                   : key_rows<T>(call_.problem.grad_k, entry_, kv_head, problem_.head_dim);
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip)
      store_chunks(out.from(first_key() + 16 * strip, 0), sums[strip], role_ == 0 ? kLowering : problem_.scale);
  }

 private:
  __device__ __forceinline__ int first_key() const { return key_ + pair_ * kPairKeys; }

  __device__ __forceinline__ int64_t scratch_index(Step step) const {
    return call_.scratch.index(entry_.sequence, entry_.first_query + step.query, step.head);
  }

  // One thread finds where the step's share goes, and waits for its turn. The next barrier passes both on.
  __device__ __forceinline__ void plan_share(Step step, int stage) const {
    const RowScratch& scratch = call_.scratch;
    const ReductionOrder order = reduction_order(kTile, stepped_keys(problem_, kTile, entry_, step.query), key_);
    int32_t* count = tiles_.item.has_all_keys() ? nullptr : scratch.shares + scratch_index(step);
    tiles_.shares[stage] = {scratch.sums + scratch_index(step) * scratch.sum_columns, order,
                            order.is_last ? nullptr : count};
    if (count != nullptr && order.rank > 0) await_shares(count, order.awaited(call_.problem.deterministic));
  }

  template <class Tile>
  __device__ __forceinline__ static void load(char* tile, const Rows<T>& rows, int first) {
    const Rows<T> rest = rows.from(first, 0);
    copy_tile<kLoaders, Tile>(tile, TileSource<T>{rest.first, rest.stride, 0, 0, rest.rows, rest.columns});
  }

  __device__ __forceinline__ void load_queries(Step step, int stage) const {
    using Tile = typename Tiles::Queries;
    // The item is read first, as a read of shared memory waits behind the copies.
    const Rows<T> q = query_rows<T>(problem_.q, entry_, step.head, problem_.head_dim);
    const Rows<T> grad_out = query_rows<T>(call_.problem.grad_out, entry_, step.head, problem_.value_dim);
#pragma unroll
    for (int first = 0; first < kTile.queries; first += kLoaders / 2) {
      const int role = pair_ / 2, row = first + static_cast<int>(threadIdx.x) % (kLoaders / 2);
      if (row >= kTile.queries) break;
      const float* terms = role == 0 ? call_.scratch.lse : call_.scratch.minus_delta;
      copy_async<4>(shared_address(&tiles_.terms[stage][role][row]), terms + scratch_index(step) + row,
                    step.query + row < q.rows);
    }
    load<Tile>(tiles_.queries[stage][0], q, step.query);
    load<Tile>(tiles_.queries[stage][1], grad_out, step.query);
    commit_copies();
  }

  __device__ __forceinline__ void add_step(float (&sums)[kStrips][kWidth / 2], Step step, int stage,
                                           uint32_t parity) const {
    float dots[kStrips][kCount] = {};
    add_product<T>(dots, TileOperand<typename Tiles::Keys, false, false>(tiles_.keys[role_], pair_ * kPairKeys),
                   TileOperand<typename Tiles::Queries, true, false>(tiles_.queries[stage][role_]), 0, kWidth / 16);
    if (role_ == 0) {
      exponentiate(dots, step, stage);
    } else {
      tiles_.weights_stored[pair_].wait(parity);
      __syncwarp();
      differentiate(dots, stage);
    }
    Packed packed;
    const uint32_t own = shared_address(tiles_.scores[stage]) + 2 * lane_column() +
                         Tiles::Scores::offset(pair_ * kPairKeys + lane_index() / 4, 0);
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      pack_weights<T>(packed.words[strip], dots[strip]);
#pragma unroll
      for (int i = 0; i < kCount / 2; ++i) {
        const uint32_t address = Tiles::Scores::advance(own ^ (i / 2 % 2 * 16), 16 * strip + i % 2 * 8, i / 4);
        asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(packed.words[strip][i]) : "memory");
      }
    }
    if (role_ == 0) tiles_.weights_stored[pair_].arrive();
    add_product<T>(sums, packed, TileOperand<typename Tiles::Queries, true, true>(tiles_.queries[stage][1 - role_]), 0,
                   kTile.queries / 16);
  }

  // Calls visit(dot, its query's term) for each of the lane's.
  template <class Visit>
  __device__ __forceinline__ void with_terms(float (&dots)[kStrips][kCount], int stage, Visit&& visit) const {
#pragma unroll
    for (int first = 0; first < kCount; first += 4) {
      const float2 terms = *reinterpret_cast<const float2*>(&tiles_.terms[stage][role_][2 * first + lane_column()]);
#pragma unroll
      for (int i = 0; i < 4 * kStrips; ++i) visit(dots[i / 4][first + i % 4], i % 2 == 0 ? terms.x : terms.y);
    }
  }

  __device__ __forceinline__ void exponentiate(float (&dots)[kStrips][kCount], Step step, int stage) const {
    const float unit = problem_.scale * kLog2E;
    with_terms(dots, stage, [&](float& dot, float lse) { dot = fmaf(dot, unit, kLift > 0 ? kLift - lse : -lse); });
    const int queries = entry_.queries - step.query;
    const KeyRange shown = visible_keys(problem_, entry_.queries, entry_.keys, step.query, kTile.queries).to_all;
    if (first_key() < shown.begin || first_key() + kPairKeys > shown.end || queries < kTile.queries) {
      const int position = step.query + problem_.diagonal(entry_.queries, entry_.keys);
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        const int key = first_key() + 16 * strip;
        mask_transposed_scores(dots[strip], problem_, key - position, entry_.keys - key, queries);
      }
    }
#pragma unroll
    for (int i = 0; i < kStrips * kCount; ++i) dots[i / kCount][i % kCount] = exp2_fast(dots[i / kCount][i % kCount]);
  }

  __device__ __forceinline__ void differentiate(float (&dots)[kStrips][kCount], int stage) const {
    with_terms(dots, stage, [](float& dot, float minus_delta) { dot = fmaf(dot, kLowering, minus_delta * kLowering); });
    const TileOperand<typename Tiles::Scores, false, false> weights(tiles_.scores[stage], pair_ * kPairKeys);
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
#pragma unroll
      for (int first = 0; first < kCount; first += 8) {
        uint32_t words[4];
        weights.load(words, strip, first / 8);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float2 pair = unpack_pair<T>(words[i]);
          dots[strip][first + 2 * i] *= pair.x;
          dots[strip][first + 2 * i + 1] *= pair.y;
        }
      }
    }
    __syncwarp();  // dS takes P's place.
  }

  __device__ __forceinline__ void add_share(Step step, int stage) const {
    const int row = warp_index() / kShareParts * kShareStrips * 16, column = warp_index() % kShareParts * 32;
    const int rows = lesser(entry_.queries - step.query, kTile.queries);
    if (row >= rows || column >= problem_.head_dim) return;
    float* const sums = tiles_.shares[stage].sums;
    const ReductionOrder order = tiles_.shares[stage].order;
    const auto sum = [&](int strip) {
      return SharedSum<16>(sums, rows, call_.scratch.sum_columns, row + 16 * strip, column);
    };
    float grad_q[kShareStrips][16] = {};
    if (order.is_last && order.rank > 0) {
#pragma unroll
      for (int strip = 0; strip < kShareStrips; ++strip) sum(strip).load(grad_q[strip]);
    }
    const TileOperand<typename Tiles::Scores, false, true> gradients(tiles_.scores[stage], 0, row);
    const TileOperand<typename Tiles::Keys, true, true> keys(tiles_.keys[0], 0, column);
    // A pair whose keys lie past the sequence's end has written no dS.
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
      if (pair > 0 && key_ + pair * kPairKeys >= entry_.keys) break;
      add_product<T>(grad_q, gradients, keys, pair * kStrips, (pair + 1) * kStrips);
    }
#pragma unroll
    for (int strip = 0; strip < kShareStrips; ++strip) {
      if (order.is_last) {
        const Rows<T> out = query_rows<T>(call_.problem.grad_q, entry_, step.head, problem_.head_dim);
        store_chunks(out.from(step.query + row + 16 * strip, column), grad_q[strip], problem_.scale);
      } else {
        order.rank == 0 ? sum(strip).store(grad_q[strip]) : sum(strip).add(grad_q[strip]);
      }
    }
  }

  const BackwardCall& call_;
  const AttentionProblem& problem_;
  Tiles& tiles_;
  const WorkEntry& entry_;
  int key_;
  int role_;
  int pair_;
};

// One warp finds the block's next item, which has no queries if the work has run out.
__device__ __noinline__ KeyItem take_item(const BackwardCall& call) {
  const KeyItems items(call);
  KeyItem next;
  do {
    const uint32_t number = uniform(claim_item(call));
    next = number < items.count() ? items[number] : KeyItem{};
  } while (next.entry.queries > 0 && call.has_coarse_row[next.entry.sequence] != 0);
  return next;
}

template <class T, class Tiles>
__global__ void __launch_bounds__(Tiles::kThreads, Tiles::kLeastBlocks)
    attention_backward_plain(const __grid_constant__ BackwardCall call) {
  extern __shared__ __align__(1024) char shared[];
  auto& tiles = *reinterpret_cast<Tiles*>(shared);
  if (threadIdx.x < kPairs) tiles.weights_stored[threadIdx.x].initialize(kWarpSize);
  let_next_grid_start();
  wait_for_prior_grid();
  for (uint32_t parity = 1;;) {
    if (warp_index() == 0) {
      const KeyItem next = take_item(call);
      if (lane_index() == 0) tiles.item = next;
    }
    __syncthreads();
    if (tiles.item.entry.queries == 0) return;
#pragma unroll 1
    for (int key = tiles.item.keys.begin; key < tiles.item.keys.end; key += tiles.kTile.keys)
      PlainBlock<T, Tiles>(call, tiles, key).run(parity);
    __syncthreads();
  }
}

// Calls body() with the call's PlainTiles, if any fit the card.
template <class Body>
void with_tiles(const Context& context, const AttentionProblem& problem, Body&& body) {
  // Under a causal mask, an item that takes one step for its own keys' queries would wait for every item before it.
  const bool would_wait = problem.window_right != kNoWindow && problem.group_size() == 1;
  const bool is_long = total_rows(problem.query_side, problem.batch) >= kLeastTallLength * problem.batch &&
                       problem.window_left >= kLeastTallLength;
  cuda::with_width(tile_width(problem), [&](auto width) {
    if constexpr (has_tall_tile(width())) {
      using Tall = PlainTiles<width(), true>;
      if (is_long && !would_wait && std::cmp_less_equal(sizeof(Tall), context.shared_bytes_per_block))
        return body(std::type_identity<Tall>{});
    }
    using Tiles = PlainTiles<width(), false>;
    static_assert(sizeof(Tiles) <= (width() <= 64 ? 99 : 163) * 1024);  // What every card has, and what sm_80 has.
    if (std::cmp_less_equal(sizeof(Tiles), context.shared_bytes_per_block)) body(std::type_identity<Tiles>{});
  });
}

}  // namespace

std::optional<StepTile> choose_plain_tile(const Context& context, const AttentionProblem& problem) {
  std::optional<StepTile> tile;
  with_tiles(context, problem, [&]<class Tiles>(std::type_identity<Tiles>) { tile = Tiles::kTile; });
  return tile;
}

void launch_plain(const Launch& launch, const BackwardCall& call, int64_t most_items) {
  with_tiles(launch.context, call.problem.forward, [&]<class Tiles>(std::type_identity<Tiles>) {
    const auto run = [&](auto element) {
      constexpr auto kKernel = attention_backward_plain<decltype(element), Tiles>;
      const int resident = resident_blocks<kKernel>(launch.context, Tiles::kThreads, sizeof(Tiles));
      const dim3 blocks(lesser<int64_t>(resident * launch.context.processors(), most_items));
      launch_kernel<kKernel>(launch, {blocks, Tiles::kThreads, sizeof(Tiles), 1, /*has_substitute=*/true}, call);
    };
    call.problem.forward.dtype == DType::kFloat16 ? run(Half{}) : run(BFloat16{});
  });
}

}  // namespace serrate::cuda::backward
