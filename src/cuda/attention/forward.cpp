// Chooses attention's kernels. Nothing here depends on the lengths, and the workspace not even on addresses.
#include "cuda/attention/forward.hpp"

#include <bit>

#include "core/require.hpp"
#include "cuda/attention/kernels.hpp"
#include "cuda/attention/ragged_maps.hpp"
#include "cuda/attention/tiles.hpp"

namespace serrate::cuda {
namespace {

constexpr int64_t kMaxItems = int64_t{1} << 31;
constexpr int kMaxPackShift = 3;  // A lane's two rows are 8 apart, and must belong to one head.
constexpr int kLeastItemRows = 32;
constexpr int32_t kCachedKeyBytes = 16 << 20;  // A third of an H100's L2, whose two halves each keep a copy.

int64_t total_rows(const AttentionSide& side, int64_t batch) { return side.is_packed ? side.rows : side.rows * batch; }

bool is_aligned(const void* data, int64_t combined_strides, DType dtype) {
  return (reinterpret_cast<uintptr_t>(data) | static_cast<uintptr_t>(combined_strides) * size_of(dtype)) % 16 == 0;
}

bool rows_are_aligned(const HeadRows& rows, int64_t dim, DType dtype) {
  return is_aligned(rows.data, rows.batch_stride | rows.row_stride | rows.head_stride | dim, dtype);
}

AttentionCall describe_call(const Launch& launch, const AttentionProblem& problem) {
  AttentionCall call;
  call.problem = problem;
  call.faults = launch.faults;
  const DType dtype = problem.dtype;
  call.inputs_aligned = rows_are_aligned(problem.q, problem.head_dim, dtype) &&
                        rows_are_aligned(problem.k, problem.head_dim, dtype) &&
                        rows_are_aligned(problem.v, problem.value_dim, dtype);
  call.output_aligned = rows_are_aligned(problem.out, problem.value_dim, dtype);
  const ScoreTerm& bias = problem.bias;
  call.bias_aligned =
      bias.dtype == dtype && bias.column_stride == 1 &&
      is_aligned(bias.data, bias.batch_stride | bias.head_stride | bias.row_stride | problem.bias_columns, dtype);
  return call;
}

bool has_fast_layout(const AttentionCall& call) {
  return call.problem.dtype != DType::kFloat32 && call.inputs_aligned && call.output_aligned;
}

bool runs_on_hopper(const Context& context, const AttentionCall& call) {
  const AttentionProblem& problem = call.problem;
  return context.is_hopper() && has_fast_layout(call) &&
         can_map(problem.q, problem.query_side, problem.batch, problem.heads) &&
         can_map(problem.k, problem.key_side, problem.batch, problem.kv_heads) &&
         can_map(problem.v, problem.key_side, problem.batch, problem.kv_heads);
}

Tiling choose_tiling(const AttentionCall& call, bool on_hopper) {
  const AttentionProblem& problem = call.problem;
  const int width = tile_width(problem);
  const PortableTiles portable = portable_tiles(width, call.shapes_scores(), problem.dtype == DType::kFloat32);
  Tiling tiling;
  tiling.short_limit = has_fast_layout(call) ? short_tiles(width).limit : 0;
  tiling.pack_shift = lesser(std::countr_zero(static_cast<uint32_t>(problem.group_size())), kMaxPackShift);
  if (problem.dropout.threshold != 0) tiling.pack_shift = 0;  // A patch of the mask spans queries that are 8 apart.
  tiling.slab_queries = (on_hopper ? 64 : portable.warps * portable.warp_rows) >> tiling.pack_shift;
  tiling.item_slabs = on_hopper ? hopper_tiles(width, call.shapes_scores()).consumers : 1;
  tiling.cached_keys = kCachedKeyBytes / ((problem.head_dim + problem.value_dim) * size_of(problem.dtype));
  return tiling;
}

template <DType kType>
void launch_kernels(const Launch& launch, const AttentionCall& call, bool on_hopper) {
  const AttentionProblem& problem = call.problem;
  const Tiling& tiling = call.tiling;
  if (call.block_bounds != nullptr) launch_block_bounds(launch, call);
  const int64_t tiles =
      total_rows(problem.query_side, call.sequences) / (int64_t{tiling.slab_queries} * tiling.item_slabs);
  const int64_t most_items = (tiles + call.sequences) * (problem.heads >> tiling.pack_shift);
  if constexpr (kType == DType::kFloat32) {
    launch_prepare(launch, call);
  } else {
    tiling.short_limit > 0 ? launch_short<kType>(launch, call) : launch_prepare(launch, call);
    if (call.list != nullptr && on_hopper) return launch_hopper<kType>(launch, call, most_items);
  }
  if (call.list != nullptr) launch_portable<kType>(launch, call, most_items);
}

}  // namespace

AttentionPlan plan_attention(const Context& /*context*/, const AttentionProblem& problem, Arena& arena) {
  const int64_t queries = total_rows(problem.query_side, problem.batch);
  require_supported(queries / kLeastItemRows * problem.heads < kMaxItems / 2,
                    "q has {} tokens of {} heads; on a GPU their product must be below 2^35", queries, problem.heads);
  // The list gets 1 MB or a fiftieth of q's bytes. Only a vast batch of tiny sequences then needs several rounds.
  const int64_t budget =
      greater<int64_t>(990'000, queries * problem.heads * problem.head_dim * size_of(problem.dtype) / 51);
  const int64_t affordable =
      budget / static_cast<int64_t>(sizeof(WorkEntry) + (problem.block_bias ? sizeof(int64_t) : 0));
  AttentionPlan plan;
  plan.sequences_at_once =
      static_cast<int32_t>(lesser(problem.batch, lesser(affordable, kMaxItems / 4 / problem.heads)));
  plan.list = arena.take<WorkList>(1);
  plan.entries = arena.take<WorkEntry>(plan.sequences_at_once);
  if (problem.block_bias) plan.block_bounds = arena.take<int64_t>(plan.sequences_at_once + 1);
  return plan;
}

void attention(const Launch& launch, const AttentionProblem& problem, const AttentionPlan& plan) {
  if (problem.batch == 0 && !problem.query_side.is_packed) return;
  AttentionCall call = describe_call(launch, problem);
  const bool on_hopper = runs_on_hopper(launch.context, call);
  call.tiling = choose_tiling(call, on_hopper);
  const bool may_be_long = problem.batch > 0 && problem.query_side.rows > 0 &&
                           greater(problem.query_side.rows, problem.key_side.rows) > call.tiling.short_limit;
  call.list = may_be_long ? plan.list : nullptr;
  call.entries = plan.entries;
  call.sequences_at_once = plan.sequences_at_once;
  call.block_bounds = plan.block_bounds;
  do {
    call.sequences = static_cast<int32_t>(lesser<int64_t>(plan.sequences_at_once, problem.batch - call.first_sequence));
    if (problem.dtype == DType::kFloat16) launch_kernels<DType::kFloat16>(launch, call, on_hopper);
    if (problem.dtype == DType::kBFloat16) launch_kernels<DType::kBFloat16>(launch, call, on_hopper);
    if (problem.dtype == DType::kFloat32) launch_kernels<DType::kFloat32>(launch, call, on_hopper);
    call.first_sequence += call.sequences;
  } while (call.first_sequence < problem.batch);
}

}  // namespace serrate::cuda
