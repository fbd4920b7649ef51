// A call's first kernel.
//
// Block 0       writes the work list
// Next blocks   zero the packed rows before the first offset and after the last
// The rest      a few key heads of a sequence each: zero the rows that get no gradient, and compute it if it is short
//
// Those blocks check only their own sequence, so they need not wait for the list.
#include "cuda/attention/backward/kernels.hpp"
#include "cuda/attention/backward/short.cuh"

namespace serrate::cuda::backward {
namespace {

struct FirstGrid {
  uint32_t margin_blocks;
  uint32_t sequence_blocks;
  uint32_t task_stride;  // As in PrepareGrid.
};

// Adds the numbers of the key items to the list that write_work_list() has left, and clears the marks of coarse rows.
__device__ __forceinline__ void number_key_items(const BackwardCall& call) {
  __syncthreads();
  const WorkEntry* entries = call.listing.entries;
  if (threadIdx.x == 0) *call.coarse_work = {};
  number_items(
      call.listing.list->entries,
      [&](uint32_t place) { return call.schedule.items(entries[place].keys) * call.problem.forward.kv_heads; },
      [&](uint32_t place, uint32_t end) {
        call.key_items_end[place] = end;
        call.has_coarse_row[entries[place].sequence] = 0;
      });
}

// One warp zeroes rows of a key head's gradients: those of its keys and values, or of its group's queries.
__device__ __noinline__ void zero_gradients(const BackwardCall& call, bool of_keys, int sequence, int kv_head,
                                            int64_t first, int64_t rows) {
  const AttentionBackwardProblem& problem = call.problem;
  const int element = size_of(problem.forward.dtype);
#pragma unroll 1
  for (int i = 0; i < (of_keys ? 2 : call.group_size); ++i) {
    const bool of_values = of_keys && i == 1;
    const HeadRows& tensor = of_values ? problem.grad_v : of_keys ? problem.grad_k : problem.grad_q;
    const int head = of_keys ? kv_head : kv_head * call.group_size + i;
    char* data = static_cast<char*>(tensor.data) + tensor.offset(sequence, first, head) * element;
    const int row_bytes = (of_values ? problem.forward.value_dim : problem.forward.head_dim) * element;
    if (call.outputs_aligned) {
      zero_words<uint4>(data, rows, tensor.row_stride * element, row_bytes);
    } else {
      zero_words<uint16_t>(data, rows, tensor.row_stride * element, row_bytes);
    }
  }
}

__device__ __forceinline__ void zero_both_margins(const BackwardCall& call, uint32_t warp, uint32_t warps) {
  const AttentionProblem& problem = call.problem.forward;
  const uint32_t heads = problem.kv_heads;
  const uint32_t parts = greater(warps / heads, 1u);
#pragma unroll 1
  for (int margin = 0; margin < 4; ++margin) {
    const bool of_keys = margin >= 2;
    const bool is_end = margin % 2 == 1;
    const AttentionSide& side = of_keys ? problem.key_side : problem.query_side;
    if (!side.offsets) continue;
    const int64_t edge = greater<int64_t>(lesser(side.offsets[is_end ? problem.batch : 0], side.rows), 0);
    const int64_t rows = is_end ? side.rows - edge : edge;
    if (rows == 0) continue;
    const int64_t share = ceil_div<int64_t>(rows, parts);
    for (uint32_t task = warp; task < parts * heads; task += warps) {
      const int64_t first = task / heads * share;
      zero_gradients(call, of_keys, 0, static_cast<int>(task % heads), (is_end ? edge : 0) + first,
                     lesser(share, rows - first));
    }
  }
}

// Zeroes the rows of a sequence's slot that lie outside `written`.
__device__ __forceinline__ void zero_outside(const BackwardCall& call, bool of_keys, int sequence, int kv_head,
                                             int64_t first, int64_t slot, KeyRange written) {
  if (written.begin >= written.end) written = {};
  if (written.begin > 0) zero_gradients(call, of_keys, sequence, kv_head, first, written.begin);
  if (written.end < slot) zero_gradients(call, of_keys, sequence, kv_head, first + written.end, slot - written.end);
}

__device__ __forceinline__ void zero_unwritten(const BackwardCall& call, int index, const Sequence& sequence,
                                               int kv_head) {
  const AttentionProblem& problem = call.problem.forward;
  KeyRange queries{0, sequence.queries};
  KeyRange keys{0, sequence.queries > 0 ? sequence.keys : 0};
  if (call.listing.tiling.is_long(sequence)) {
    keys = overlap(seen_keys(problem, sequence), call.listing.mask_ranges.shown_to_any(index));
    queries = keys.begin < keys.end
                  ? queries_seeing(problem, sequence.queries, sequence.keys, keys.begin, keys.end - keys.begin)
                  : keys;
  }
  const AttentionSide& side = problem.key_side;
  const int64_t key_slot = (side.offsets ? side.offsets[index + 1] : side.rows) - sequence.first_key;
  zero_outside(call, false, index, kv_head, sequence.first_query, sequence.query_slot, queries);
  zero_outside(call, true, index, kv_head, sequence.first_key, key_slot, keys);
}

// compute(sequence, first key head) is called by a whole block.
template <class Compute>
__device__ __forceinline__ void prepare_and(const BackwardCall& call, FirstGrid grid, Compute&& compute) {
  let_next_grid_start();
  wait_for_prior_grid();
  if (blockIdx.x == 0) [[likely]] {  // As in the forward pass.
    const int checked = write_work_list(call.listing);
    if (call.listing.list != nullptr) number_key_items(call);
    return check_spare_offsets(call.listing, checked);
  }
  const uint32_t block = blockIdx.x - 1;
  if (block < grid.margin_blocks) {
    return zero_both_margins(call, block * kPrepareWarps + warp_index(), grid.margin_blocks * kPrepareWarps);
  }
#pragma unroll 1
  for (uint32_t task = block - grid.margin_blocks;; task += grid.task_stride) {
    const int index = static_cast<int>(task / grid.sequence_blocks);
    const int first_head = static_cast<int>(task % grid.sequence_blocks) * call.block_heads;
    const SpareTest next(call.listing, grid.task_stride != 0, (task + grid.task_stride) / grid.sequence_blocks);
    Sequence sequence;
    if (index >= call.listing.sequences || read_checked(call.listing, index, sequence)) return;
    const bool is_last = grid.task_stride == 0 || next.holds();
    const int kv_head = first_head + warp_index();
    if (kv_head < lesser(first_head + call.block_heads, call.problem.forward.kv_heads))
      zero_unwritten(call, index, sequence, kv_head);
    if (sequence.queries > 0 && call.listing.tiling.is_short(sequence)) {
      compute(entry_of(index, sequence), first_head);
    }
    if (is_last) return;
    __syncthreads();
  }
}

__global__ void __launch_bounds__(kScheduleThreads)
    attention_backward_prepare(const __grid_constant__ BackwardCall call, FirstGrid grid) {
  prepare_and(call, grid, [](const WorkEntry&, int) {});
}

template <class T, int kWidth, ScoreKind kKind>
__global__ void __launch_bounds__(kScheduleThreads,
                                  (kWidth == 32 ? 5 : 256 / kWidth) - (kKind == ScoreKind::kHstuBias && kWidth < 128))
    attention_backward_short(const __grid_constant__ BackwardCall call, FirstGrid grid) {
  extern __shared__ __align__(16) char shared[];
  prepare_and(call, grid, [&](const WorkEntry& entry, int first_head) {
    ShortTeam<T, kWidth, kKind>(call, entry, *reinterpret_cast<ShortTiles<T, kWidth, kKind>*>(shared)).run(first_head);
  });
}

template <auto kKernel>
void launch_over_sequences(const Launch& launch, const BackwardCall& call, int shared_bytes) {
  constexpr int64_t kHeadRowsPerBlock = 1024;
  const AttentionProblem& problem = call.problem.forward;
  const auto packed_rows = [](const AttentionSide& side) { return side.offsets ? side.rows : 0; };
  const int64_t rows = packed_rows(problem.query_side) + packed_rows(problem.key_side);
  const int64_t margin_blocks = ceil_div(rows * problem.heads, kHeadRowsPerBlock);
  FirstGrid grid{static_cast<uint32_t>(lesser<int64_t>(margin_blocks, launch.context.processors())),
                 static_cast<uint32_t>(ceil_div(problem.kv_heads, call.block_heads)), 0};
  const uint32_t tasks = call.listing.sequences * grid.sequence_blocks;
  if (call.listing.has_spare_offsets)
    grid.task_stride = lesser<uint32_t>(tasks, 2 * kSpareBlocks * launch.context.processors());
  const uint32_t blocks = 1 + grid.margin_blocks + (grid.task_stride != 0 ? grid.task_stride : tasks);
  resident_blocks<kKernel>(launch.context, kScheduleThreads, shared_bytes);
  launch_kernel<kKernel>(launch, {dim3(blocks), kScheduleThreads, shared_bytes}, call, grid);
}

template <class T>
void launch_short(const Launch& launch, const BackwardCall& call) {
  with_width<32, kShortWidth>(call.problem.forward, [&](auto width) {
    using enum ScoreKind;
    const auto run = [&]<ScoreKind kKind>() {
      launch_over_sequences<attention_backward_short<T, width(), kKind>>(launch, call,
                                                                         sizeof(ShortTiles<T, width(), kKind>));
    };
    if (call.listing.kind == kHstu) return run.template operator()<kHstu>();
    if (call.listing.kind == kHstuBias) return run.template operator()<kHstuBias>();
    if (call.listing.kind == kDropout) return run.template operator()<kDropout>();
    call.shapes_scores || call.drops ? run.template operator()<kGeneral>() : run.template operator()<kPlain>();
  });
}

}  // namespace

void launch_first(const Launch& launch, const BackwardCall& call) {
  if (call.listing.tiling.short_limit == 0) return launch_over_sequences<attention_backward_prepare>(launch, call, 0);
  call.problem.forward.dtype == DType::kFloat16 ? launch_short<Half>(launch, call)
                                                : launch_short<BFloat16>(launch, call);
}

}  // namespace serrate::cuda::backward
