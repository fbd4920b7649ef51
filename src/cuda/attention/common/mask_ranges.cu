#include "cuda/attention/common/layout.hpp"
#include "cuda/attention/common/mask_ranges.hpp"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kRowsAtOnce = 16;

// The keys of some kind: their bounds, and how many there are.
struct KeySet {
  int begin;
  int end;
  int count;

  __device__ __forceinline__ void clear() { *this = {kNoWindow, 0, 0}; }
  __device__ __forceinline__ void add(int key) { *this = {min(begin, key), key + 1, count + 1}; }

  // By whole warps.
  __device__ __forceinline__ void add_to(KeySet& shared) const {
    const KeySet all{__reduce_min_sync(kAllLanes, begin), __reduce_max_sync(kAllLanes, end),
                     __reduce_add_sync(kAllLanes, count)};
    if (lane_index() != 0) return;
    atomicMin(&shared.begin, all.begin);
    atomicMax(&shared.end, all.end);
    atomicAdd(&shared.count, all.count);
  }
};

// A thread goes down a key's column, and stops once the key is both shown and changed. `hiding` is the bits of -inf.
template <class Word>
__global__ void __launch_bounds__(kThreads)
    attention_mask_ranges(const __grid_constant__ AttentionProblem problem, MaskRanges ranges, Word hiding) {
  __shared__ KeySet all_shown, all_unchanged;
  let_next_grid_start();
  wait_for_prior_grid();
  Sequence sequence;
  if (read_sequence(problem, blockIdx.x, sequence)) return;  // The next kernel reports it.
  const ScoreTerm& bias = problem.bias;
  const int queries = ranges.has_rows ? sequence.queries : lesser(sequence.queries, 1);
  for (int query = blockIdx.y * MaskRanges::kQueries; query < queries; query += gridDim.y * MaskRanges::kQueries) {
    const int rows = lesser(queries - query, MaskRanges::kQueries);
    const Word* first = static_cast<const Word*>(bias.data) + blockIdx.x * bias.batch_stride + query * bias.row_stride;
    KeySet shown, unchanged;
    shown.clear();
    unchanged.clear();
    if (threadIdx.x == 0) all_shown = all_unchanged = shown;
    __syncthreads();
    for (int key = threadIdx.x; key < sequence.keys; key += kThreads) {
      bool is_shown = false, is_changed = false;
      for (int row = 0; row < rows && !(is_shown && is_changed); row += kRowsAtOnce) {
        const Word* own = first + key * bias.column_stride + row * bias.row_stride;
        Word words[kRowsAtOnce];
#pragma unroll
        for (int i = 0; i < kRowsAtOnce; ++i, own += bias.row_stride) words[i] = row + i < rows ? __ldg(own) : words[0];
#pragma unroll
        for (const Word word : words) {
          is_shown |= word != hiding;
          is_changed |= sizeof(Word) == 1 ? word == 0 : static_cast<Word>(word << 1) != 0;
        }
      }
      if (is_shown) shown.add(key);
      if (!is_changed) unchanged.add(key);
    }
    shown.add_to(all_shown);
    unchanged.add_to(all_unchanged);
    __syncthreads();
    if (threadIdx.x != 0) continue;
    const auto [begin, end, count] = all_unchanged;
    ranges.tiles[ranges.index(blockIdx.x, sequence.first_query, query)] = {
        {all_shown.begin, all_shown.end},
        count == end - begin ? KeyRange{begin, end == sequence.keys ? kNoWindow : end} : KeyRange{}};
  }
}

}  // namespace

MaskRanges plan_mask_ranges(const AttentionProblem& problem, Arena& arena) {
  constexpr int64_t kLeastMean = 128;
  const ScoreTerm& bias = problem.bias;
  // A key whose bias is not read is rounded differently, which batch_invariant rules out.
  const bool may_be_mask = bias && bias.head_stride == 0 && bias.column_stride != 0;
  if (!may_be_mask || problem.batch_invariant || problem.dtype == DType::kFloat32 || problem.batch == 0 ||
      total_rows(problem.key_side, problem.batch) < kLeastMean * problem.batch) {
    return {};
  }
  const AttentionSide& side = problem.query_side;
  MaskRanges ranges{.batch_tiles = 1, .has_rows = bias.row_stride != 0};
  if (ranges.has_rows && !side.is_packed) {
    ranges.batch_tiles =
        static_cast<int32_t>(ceil_div<int64_t>(lesser<int64_t>(side.rows, kMaxSequenceLength), MaskRanges::kQueries));
  }
  ranges.tiles = arena.take<MaskRange>(ranges.index(problem.batch, side.is_packed ? side.rows : 0, 0));
  // These depend on addresses, as the workspace must not. Beside lengths, an additive bias is seldom a mask.
  return problem.cache || (bias.dtype != DType::kBool && problem.key_side.lengths) ? MaskRanges{} : ranges;
}

void find_mask_ranges(const Launch& launch, const AttentionProblem& problem, const MaskRanges& ranges) {
  constexpr int64_t kMostBlocks = 1024;
  const int64_t mean = total_rows(problem.query_side, problem.batch) / problem.batch;
  const int64_t blocks = ranges.has_rows ? lesser(mean / MaskRanges::kQueries + 1, kMostBlocks) : 1;
  const auto run = [&]<class Word>(Word hiding) {
    launch_kernel<attention_mask_ranges<Word>>(launch, {dim3(problem.batch, blocks), kThreads}, problem, ranges,
                                               hiding);
  };
  if (problem.bias.dtype == DType::kBool) return run(uint8_t{0});
  if (problem.bias.dtype == DType::kFloat32) return run(uint32_t{0xFF800000});
  run(static_cast<uint16_t>(problem.bias.dtype == DType::kFloat16 ? 0xFC00 : 0xFF80));
}

}  // namespace serrate::cuda
