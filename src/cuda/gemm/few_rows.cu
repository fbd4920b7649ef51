// A product with few rows of x, at the speed of reading the weights: sm_80 and later; every type but float32.
//
// Work    A block takes 16 or 32 rows of the weights and 8 to 32 of x. On Hopper, a cluster's blocks may each take a slice
//         of the depth. Warps share out the rest, 64 bytes at a time, and all sums are added in a fixed order.
// Loads   Straight into the tensor cores' registers, 16 bytes a lane. That permutes the depth, but in both operands
//         alike. The weights are the 16-row operand. Rows past either end repeat the last, and are not stored.
// Latency A model's weights are loaded while the kernel before still runs, so only x is left to wait for.
// Pairs   Of 16 rows of the weights, the second eight are `distance` after the first: a gate's factors, or a rotation's
//         other channels.
#include <algorithm>

#include "cuda/gemm/few_rows_norm.cuh"
#include "cuda/gemm/kernels.hpp"
#include "cuda/gemm/knob.hpp"
#include "cuda/ptx/async_copy.cuh"
#include "cuda/ptx/cluster_sm90.cuh"
#include "cuda/ptx/divisor.hpp"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/ptx/mma_bytes.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kHalfTile = 8;
constexpr int kRoundPackets = 4 * kWarps;  // Of a row, in one load of each lane.
constexpr int kMostSlices = 8;

struct FewRowsCall {
  FusedProduct fused;
  Divisor slices, row_blocks;
  Divisor distance;  // In half tiles.
  int32_t slice_packets;
  int early;
  unsigned long long* trace;

  // Of a tile's first half.
  __device__ __forceinline__ int64_t column_of(uint32_t tile) const { return (tile + distance.divide(tile) * distance) * kHalfTile; }
};

template <class Element, int kRowTileCount, int kColumnTileCount, int kLoadCount, bool kHasNorm = false>
struct FewRowsConfig {
  using T = Element;
  static constexpr int kRowTiles = kRowTileCount, kColumnTiles = kColumnTileCount;
  static constexpr int kLoads = kLoadCount;  // In flight, for each row.
  static constexpr bool kNormalizes = kHasNorm;
  static constexpr int kRows = kHalfTile * kRowTiles;
  static constexpr int kPairs = kRows * kColumnTiles * kHalfTile;
  // With a norm, there is a warp for each row, and they share out the column tiles.
  static constexpr int kTeams = kNormalizes ? kRowTiles : 1;
  static constexpr int kOwnTiles = kColumnTiles / kTeams;
  static constexpr int kThreads = kTeams * kWarps * kWarpSize;
  // The next kernel must find room beside this one.
  static constexpr int kRegisters = kNormalizes ? (kLoads == 3 ? 64 : 80) : 4 * kLoads * (2 * kColumnTiles + kRowTiles) <= 48 ? 80 : 128;
  static_assert(kPairs <= kThreads);
};

template <class T>
__device__ __forceinline__ const uint4* row_of(const InputMatrix& matrix, int64_t row, int64_t rows) {
  return reinterpret_cast<const uint4*>(static_cast<const T*>(matrix.data) + lesser(row, rows - 1) * matrix.row_stride);
}

__device__ __forceinline__ uint4 load_once(const uint4* packet) {
  uint4 words;
  asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(packet));
  return words;
}

// One thread's two results: a column of a tile's first half, and its partner.
template <class T>
class Pair {
 public:
  using Sums = Vector<SumOf<T>, 2>;

  __device__ __forceinline__ Pair(const FusedProduct& fused, int64_t row, int64_t column, int32_t distance) {
    const LinearProblem& problem = fused.product;
    terms_[0].load(problem, column);
    terms_[1].load(problem, column + distance);
    has_first_ = row < problem.rows && column < fused.width();
    has_second_ = has_first_ && !fused.is_gated && column + distance < problem.columns;
    const int size = problem.out_dtype == DType::kFloat16 || problem.out_dtype == DType::kBFloat16 ? 2 : 4;
    out_ = settled(static_cast<char*>(problem.out.data) + (row * problem.out.row_stride + column) * size);
    row_ = static_cast<int>(lesser(row, problem.rows - 1));
    const FusedRotation& rotation = fused.rotation;
    if (column < rotation.columns) angle_ = row_ % rotation.positions * rotation.pairs + static_cast<int>(column) % rotation.pairs;
  }

  // What the kernel before may have written.
  __device__ __forceinline__ void load(const FusedProduct& fused) {
    if constexpr (sizeof(T) == 1) row_scale_ = scale_at(fused.product.row_scale, row_);
    if (angle_ < 0) return;
    cos_ = fused.rotation.cos[angle_];
    sin_ = fused.rotation.sin[angle_];
  }

  __device__ __forceinline__ void finish(const FusedProduct& fused, const Sums& sums, int32_t distance) const {
    const LinearProblem& problem = fused.product;
    const auto store = [&]<class Element>(Element first, Element second) {
      if (has_first_) *reinterpret_cast<Element*>(out_) = first;
      if (has_second_) reinterpret_cast<Element*>(out_)[distance] = second;
    };
    if (std::is_same_v<T, int8_t> && problem.is_exact()) return store(sums.values[0], sums.values[1]);
    const float second = terms_[1].apply(sums.values[1], row_scale_, 0);
    float values[] = {terms_[0].apply(sums.values[0], row_scale_, 0), second};
    activate(problem.activation, values);
    auto [a, b] = values;
    if (fused.is_gated) a *= second;
    if (angle_ >= 0) {
      a = values[0] * cos_ - values[1] * sin_;
      b = values[0] * sin_ + values[1] * cos_;
    }
    if (problem.out_dtype == DType::kBFloat16) return store(BFloat16(a), BFloat16(b));
    problem.out_dtype == DType::kFloat16 ? store(Half(a), Half(b)) : store(a, b);
  }

 private:
  ColumnTerms<1> terms_[2];
  char* out_;
  int row_, angle_ = -1;
  float row_scale_ = 1, cos_ = 1, sin_ = 0;
  bool has_first_, has_second_;
};

// Adds up parts in their order. int8's sums wrap.
template <class T, int kMost, int kPairs>
__device__ __forceinline__ typename Pair<T>::Sums add_up(const uint2 (&parts)[kMost][kPairs], int count) {
  std::conditional_t<std::is_same_v<T, int8_t>, uint32_t, float> totals[2] = {};
#pragma unroll
  for (int i = 0; i < kMost; ++i) {
    const auto part = Pair<T>::Sums::from_word(i < count ? parts[i][threadIdx.x] : uint2{});
    totals[0] += part.values[0];
    totals[1] += part.values[1];
  }
  return {{static_cast<SumOf<T>>(totals[0]), static_cast<SumOf<T>>(totals[1])}};
}

template <class C>
struct SlicedSums {
  uint2 of_slices[kMostSlices][C::kPairs];
  Barrier have_come;
};

// The norm needs the registers, so the weights wait here, each for the thread that loaded it.
template <class C>
struct NormedOperands : NormedRows<typename C::T, C::kLoads, C::kRows> {
  uint4 weights[C::kLoads][2 * C::kOwnTiles][C::kThreads];
};

template <class C>
struct FewRowsShared {
  uint2 of_warps[kWarps][C::kPairs];
  std::conditional_t<C::kNormalizes, NormedOperands<C>, SlicedSums<C>> rest;
};

template <class C, class T = typename C::T>
__global__ __launch_bounds__(C::kThreads, greater(65536 / C::kRegisters / C::kThreads, 1)) void few_rows_kernel(const __grid_constant__ FewRowsCall call) {
  extern __shared__ __align__(16) uint8_t shared_bytes[];
  auto& shared = *reinterpret_cast<FewRowsShared<C>*>(shared_bytes);
  const auto mark = [&](int i) {
    if (call.trace && threadIdx.x == 0) { unsigned long long t; asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(t)); call.trace[min(blockIdx.x, 255) * 4 + i] = t; }
  };
  mark(0);
  const LinearProblem& problem = call.fused.product;
  const uint32_t block = call.slices.divide(blockIdx.x), column_block = call.row_blocks.divide(block);
  const int slice = static_cast<int>(blockIdx.x - block * call.slices);
  const int64_t first_row = int64_t{block - column_block * call.row_blocks} * C::kRows;
  const int row_warp = warp_index(), warp = row_warp % kWarps, first_tile = C::kTeams == 1 ? 0 : row_warp / kWarps * C::kOwnTiles;
  const int group = lane_index() / 4, quad_lane = lane_index() % 4;
  const int begin = slice * call.slice_packets, own_packet = 4 * warp + quad_lane;
  int left = min(call.slice_packets, static_cast<int>(problem.depth * sizeof(T) / kPacketBytes) - begin);
  if (call.early) let_next_grid_start();

  const uint4 *weight_rows[2 * C::kOwnTiles], *x_rows[C::kRowTiles] = {};
#pragma unroll
  for (int i = 0; i < 2 * C::kOwnTiles; ++i) {
    const int64_t column = call.column_of(column_block * C::kColumnTiles + first_tile + i / 2) + i % 2 * call.distance * kHalfTile;
    weight_rows[i] = row_of<T>(problem.weight, column + group, problem.columns) + begin + own_packet;
  }
  const int loaded = problem.has_constant_weight ? C::kLoads * kRoundPackets : 0;
  if (own_packet == 0 && first_row == 0 && loaded < left) {
    constexpr int kMostPackets = 512;
#pragma unroll
    for (const uint4* row : weight_rows) prefetch_bytes_to_l2(row + loaded, min(left - loaded, kMostPackets) * kPacketBytes);
  }
  if (!problem.has_constant_weight) wait_for_prior_grid();
  uint4 weights[C::kLoads][2 * C::kOwnTiles];
  const auto holds = [&](int load) { return own_packet + load * kRoundPackets < left; };
  const auto load_weights = [&] {
#pragma unroll
    for (int i = 0; i < C::kLoads * 2 * C::kOwnTiles; ++i) {
      const int load = i % C::kLoads, row = i / C::kLoads;
      const uint4* packet = weight_rows[row] + load * kRoundPackets;
      if constexpr (C::kNormalizes) {
        copy_async(shared_address(&shared.rest.weights[load][row][threadIdx.x]), holds(load) ? packet : problem.weight.data, holds(load));
      } else {
        weights[load][row] = holds(load) ? load_once(packet) : uint4{};
      }
    }
  };
  load_weights();
  const int distance = call.distance * kHalfTile;
  Pair<T> own(call.fused, first_row + threadIdx.x % C::kPairs / (kHalfTile * C::kColumnTiles),
              call.column_of(column_block * C::kColumnTiles + threadIdx.x / kHalfTile % C::kColumnTiles) + threadIdx.x % kHalfTile, distance);
  const auto wait = [&] {
    mark(1);
    wait_for_prior_grid();
    let_next_grid_start();
    mark(2);
    own.load(call.fused);
  };
  if constexpr (C::kNormalizes) {
    commit_copies();
    shared.rest.template load_parameters<C::kThreads>(call.fused.norm, static_cast<int>(problem.depth));
    const typename NormedOperands<C>::Row row(call.fused, first_row + row_warp, column_block == 0);
    __syncthreads();
    wait();
    if (first_row + row_warp < problem.rows) row.normalize(shared.rest, row_warp);
    wait_copies<0>();
#pragma unroll
    for (int i = 0; i < C::kLoads * 2 * C::kOwnTiles; ++i) weights[i % C::kLoads][i / C::kLoads] = shared.rest.weights[i % C::kLoads][i / C::kLoads][threadIdx.x];
    __syncthreads();
  } else {
#pragma unroll
    for (int i = 0; i < C::kRowTiles; ++i) {
      x_rows[i] = settled(row_of<T>(problem.x, first_row + i * kHalfTile + group, problem.rows) + begin + own_packet);
    }
#if __CUDA_ARCH__ >= 900
    if (call.slices > 1) {
      if (threadIdx.x == 0) {
        shared.rest.have_come.initialize(1);
        shared.rest.have_come.arrive_expecting(call.slices * sizeof shared.rest.of_slices[0]);
      }
      publish_barriers_to_cluster();
    }
#endif
    wait();
  }

  SumOf<T> sums[C::kRowTiles][C::kOwnTiles][4] = {};
  while (true) {
    uint4 inputs[C::kLoads][C::kRowTiles] = {};
#pragma unroll
    for (int i = 0; i < C::kLoads * C::kRowTiles; ++i) {
      const int load = i / C::kRowTiles, rows = i % C::kRowTiles;
      if (!holds(load)) continue;
      if constexpr (C::kNormalizes) {
        inputs[load][rows] = shared.rest.rows[rows * kHalfTile + group][own_packet + load * kRoundPackets];
      } else {
        inputs[load][rows] = __ldcg(x_rows[rows] + load * kRoundPackets);
      }
    }
#pragma unroll
    for (int i = 0; i < C::kLoads * C::kOwnTiles; ++i) {
      const int load = i / C::kOwnTiles, tile = i % C::kOwnTiles;
      const uint4 &upper = weights[load][2 * tile], &lower = weights[load][2 * tile + 1];
      const uint32_t front[] = {upper.x, lower.x, upper.y, lower.y}, back[] = {upper.z, lower.z, upper.w, lower.w};
#pragma unroll
      for (int rows = 0; rows < C::kRowTiles; ++rows) {
        mma<T>(sums[rows][tile], front, inputs[load][rows].x, inputs[load][rows].y);
        mma<T>(sums[rows][tile], back, inputs[load][rows].z, inputs[load][rows].w);
      }
    }
    constexpr int kBatch = C::kLoads * kRoundPackets;
    left = C::kNormalizes ? 0 : left - kBatch;
    if (left <= 0) break;
#pragma unroll
    for (const uint4*& row : weight_rows) row += kBatch;
#pragma unroll
    for (const uint4*& row : x_rows) row += kBatch;
    load_weights();
  }

#pragma unroll
  for (int i = 0; i < 2 * C::kRowTiles * C::kOwnTiles; ++i) {
    const int rows = i / 2 / C::kOwnTiles, tile = i / 2 % C::kOwnTiles, row = rows * kHalfTile + 2 * quad_lane + i % 2;
    shared.of_warps[warp][(row * C::kColumnTiles + first_tile + tile) * kHalfTile + group] =
        typename Pair<T>::Sums{{sums[rows][tile][i % 2], sums[rows][tile][2 + i % 2]}}.word();
  }
  __syncthreads();
  if (threadIdx.x >= C::kPairs) return;
  auto totals = add_up<T>(shared.of_warps, kWarps);
#if __CUDA_ARCH__ >= 900
  if constexpr (!C::kNormalizes) {
    if (call.slices > 1) {
      send_to_block(shared.rest.of_slices[slice][threadIdx.x], totals.word(), shared.rest.have_come, 0);
      if (slice != 0) return;
      shared.rest.have_come.wait(0);
      totals = add_up<T>(shared.rest.of_slices, call.slices);
    }
  }
#endif
  own.finish(call.fused, totals, distance);
  mark(3);
}

unsigned long long* trace_slot() { static int n = 0; const char* t = getenv("K_FTRACE"); return t ? reinterpret_cast<unsigned long long*>(atoll(t)) + (n++ % 48) * 1024 : nullptr; }

template <class C>
void launch_blocks(const Launch& launch, const FusedProduct& fused) {
  const LinearProblem& problem = fused.product;
  const int64_t row_blocks = ceil_div<int64_t>(problem.rows, C::kRows);
  const int64_t blocks = row_blocks * ceil_div<int64_t>(problem.columns, 2 * kHalfTile * C::kColumnTiles);
  const int64_t packets = problem.depth * sizeof(typename C::T) / kPacketBytes;
  const int64_t room = launch.context.is_hopper() && !C::kNormalizes ? knob("K_ROOM", 2) * launch.context.processors() / blocks : 1;
  const int64_t slices = std::clamp<int64_t>(lesser(room, ceil_div<int64_t>(packets, C::kLoads * kRoundPackets)), 1, kMostSlices);
  const int64_t distance = fused.is_gated ? fused.width() : fused.rotation ? fused.rotation.pairs : kHalfTile;
  const FewRowsCall call{fused, static_cast<int32_t>(slices), static_cast<int32_t>(row_blocks),
                         static_cast<int32_t>(distance / kHalfTile),
                         static_cast<int32_t>(round_up<int64_t>(ceil_div(packets, slices), 8)), knob("K_EARLY", 1), trace_slot()};
  constexpr int kSharedBytes = sizeof(FewRowsShared<C>);
  resident_blocks<few_rows_kernel<C>>(launch.context, C::kThreads, kSharedBytes);
  launch_kernel<few_rows_kernel<C>>(launch, {dim3(blocks * slices), C::kThreads, kSharedBytes, static_cast<unsigned>(slices)}, call);
}

constexpr int64_t kMostNormedDepth = 4 * kRun * kWarpSize;

template <class T>
void launch_typed(const Launch& launch, const FusedProduct& fused) {
  const LinearProblem& problem = fused.product;
  if constexpr (sizeof(T) == 2) {
    if (fused.norm) {
      if (problem.depth > 3 * kRun * kWarpSize) return launch_blocks<FewRowsConfig<T, 1, 2, 4, true>>(launch, fused);
      if (knob("K_NR", 1) == 2) return launch_blocks<FewRowsConfig<T, 2, 2, 3, true>>(launch, fused);
      if (knob("K_NR", 1) == 4) return launch_blocks<FewRowsConfig<T, 2, 4, 3, true>>(launch, fused);
      return launch_blocks<FewRowsConfig<T, 1, 2, 3, true>>(launch, fused);
    }
    const int shape = knob(problem.depth > 1024 ? "K_DEEP" : problem.columns > 1024 ? "K_WIDE" : "K_SMALL", 0);
    if (shape == 22) return launch_blocks<FewRowsConfig<T, 2, 2, 3>>(launch, fused);
    if (shape == 41) return launch_blocks<FewRowsConfig<T, 4, 1, 3>>(launch, fused);
    if (shape == 11) return launch_blocks<FewRowsConfig<T, 1, 1, 3>>(launch, fused);
  }
  if (problem.rows <= kHalfTile) return launch_blocks<FewRowsConfig<T, 1, 1, 3>>(launch, fused);
  launch_blocks<FewRowsConfig<T, 2, 1, 3>>(launch, fused);
}

}  // namespace

bool suits_few_rows(const Context&, const LinearProblem& problem) {
  return problem.rows <= knob(problem.depth > 1024 ? "K_FEW_DEEP" : problem.columns > 1024 ? "K_FEW_WIDE" : "K_FEW_SMALL", 16);
}

bool few_rows_may_normalize(const LinearProblem& problem) {
  return !problem.is_quantized() && problem.depth <= kMostNormedDepth && problem.rows <= knob("K_FEW_NORM", 16);
}

void multiply_few_rows(const Launch& launch, const FusedProduct& fused) {
  with_operand_type(fused.product.dtype, [&]<class T>(T) { launch_typed<T>(launch, fused); });
}

}  // namespace serrate::cuda
