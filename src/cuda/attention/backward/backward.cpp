// Chooses the kernels of attention backward. Nothing here depends on the lengths, and the workspace not even on
// addresses.
#include "cuda/attention/backward/backward.hpp"

#include <cuda_runtime_api.h>

#include <cmath>

#include "core/require.hpp"
#include "cuda/attention/backward/kernels.hpp"
#include "cuda/attention/common/layout.hpp"
#include "cuda/attention/common/ragged_maps.hpp"
#include "cuda/attention/forward/kernels.hpp"
#include "cuda/runtime/check.hpp"

namespace serrate::cuda {
namespace backward {
namespace {

constexpr int64_t kMaxItems = int64_t{1} << 31;
constexpr int64_t kMostTableCopies = 512;
constexpr int32_t kLeastTile = portable_tile(kSliceWidth, true).keys;
constexpr int32_t kCachedQueryBytes = 20 << 20;  // Under half of an H100's L2, whose two halves each keep a copy.
constexpr double kWholeQueryBytes = 36e6;        // With twice as many, split items are a fifth faster.

int64_t most_entries(const AttentionProblem& problem) {
  return lesser(problem.batch, total_rows(problem.query_side, problem.batch));
}

int64_t most_tiles(const AttentionProblem& problem, const AttentionSide& side, int32_t tile_rows) {
  return total_rows(side, problem.batch) / tile_rows + most_entries(problem);
}

bool has_fast_layout(const BackwardCall& call) {
  return call.problem.forward.dtype != DType::kFloat32 && call.inputs_aligned && call.outputs_aligned;
}

// Only the portable kernel sums a term's gradient in a fixed order, or over a tile before it adds to memory.
bool lanes_add_term_gradients(const BackwardCall& call) {
  const AttentionBackwardProblem& gradients = call.problem;
  const TermGradient& bias = gradients.grad_bias;
  return !call.has_term_gradients() ||
         (!gradients.deterministic && (!bias || (bias.row_stride != 0 && bias.column_stride != 0)));
}

bool runs_short(const BackwardCall& call) {
  const AttentionBackwardProblem& gradients = call.problem;
  const AttentionProblem& problem = gradients.forward;
  if (call.kernel == LongKernel::kHopper && !short_kernel_pays(problem, kShortLimit)) return false;
  int64_t extents = problem.query_side.rows | problem.key_side.rows;
  for (const HeadRows& tensor : {problem.q, problem.k, problem.v, problem.out, gradients.grad_out, gradients.grad_q,
                                 gradients.grad_k, gradients.grad_v}) {
    extents |= (tensor.batch_stride | tensor.row_stride | tensor.head_stride) * size_of(problem.dtype);
  }
  for (const HeadRows& tensor : {problem.lse, gradients.grad_lse}) {
    extents |= (tensor.batch_stride | tensor.row_stride | tensor.head_stride) * size_of(DType::kFloat32);
  }
  const bool fits_32_bits = extents >> 32 == 0;
  return has_fast_layout(call) && fits_32_bits && widest_head(problem) <= kShortWidth && lanes_add_term_gradients(call);
}

bool runs_on_hopper(const Context& context, const BackwardCall& call) {
  const AttentionProblem& problem = call.problem.forward;
  if (problem.hstu && problem.relative_bias && problem.relative_bias.column_stride != 1) return false;
  return context.is_hopper() && has_fast_layout(call) && lanes_add_term_gradients(call) &&
         can_map(problem.q, problem.query_side, problem.batch, problem.heads) &&
         can_map(call.problem.grad_out, problem.query_side, problem.batch, problem.heads) &&
         can_map(problem.k, problem.key_side, problem.batch, problem.kv_heads) &&
         can_map(problem.v, problem.key_side, problem.batch, problem.kv_heads);
}

LongKernel choose_long_kernel(const Context& context, const BackwardCall& call) {
  if (runs_on_hopper(context, call)) return LongKernel::kHopper;
  const AttentionProblem& problem = call.problem.forward;
  const bool is_plain = has_fast_layout(call) && !shapes_scores(problem) && !problem.hstu && !is_wide(problem);
  return is_plain && choose_plain_tile(context, problem) ? LongKernel::kPlain : LongKernel::kGeneral;
}

SerialAxes plan_serial_axes(const AttentionBackwardProblem& gradients, Arena& arena) {
  if (!gradients.deterministic) return {};
  const AttentionProblem& problem = gradients.forward;
  const TermGradient& bias = gradients.grad_bias;
  const TermGradient& table = gradients.grad_relative_bias;
  const TermGradient& times = gradients.grad_time_bias;
  const auto lacks_heads = [](const TermGradient& term) { return term && term.head_stride == 0; };
  const bool bias_lacks_batch = bias && bias.batch_stride == 0;
  SerialAxes serial{.batch = problem.batch > 1 && (table || times || bias_lacks_batch),
                    .heads = problem.kv_heads > 1 && (lacks_heads(bias) || lacks_heads(gradients.grad_block_bias) ||
                                                      lacks_heads(table) || lacks_heads(times)),
                    .keys = table || times || (bias && bias.column_stride == 0)};
  if (!table || times || bias_lacks_batch) return serial;
  // The copies take no more room than grad_k would in float32.
  const int64_t room = total_rows(problem.key_side, problem.batch) * problem.kv_heads * problem.head_dim;
  const int64_t copies = lesser(lesser(problem.batch, kMostTableCopies), room / table.elements);
  if (copies <= 1) return serial;
  serial.table_copies = static_cast<int32_t>(copies);
  serial.tables = arena.take<float>(copies * table.elements);
  return serial;
}

Schedule choose_schedule(const Context& context, const AttentionProblem& problem, LongKernel kernel) {
  Schedule schedule;
  schedule.tile = with_width<64, kSliceWidth>(problem, [&](int width) {
    if (kernel == LongKernel::kHopper) return hopper_tile(width);
    const StepTile general = portable_tile(width, problem.dtype == DType::kFloat32);
    return kernel == LongKernel::kPlain ? choose_plain_tile(context, problem).value_or(general) : general;
  });
  schedule.processors = context.processors();
  // An item of t tiles costs about t * min(t, the window's tiles). It may be half of a processor's least share.
  const double tile_keys = schedule.tile.keys;
  const double share = static_cast<double>(total_rows(problem.key_side, problem.batch)) * problem.kv_heads /
                       (2 * tile_keys * schedule.processors);
  const double window = (static_cast<double>(problem.window_left) + problem.window_right) / tile_keys + 1;
  constexpr double kMostUnsplitTiles = 16;
  const auto most_tiles_for = [&](double cost) {
    return std::floor(lesser(greater(greater(std::sqrt(cost), cost / window), 1.0), kMostUnsplitTiles));
  };
  // Split items of a few steps wait for one another. So if the share is large enough for sequences of the mean length,
  // which cost least, to stay whole, they do.
  constexpr int kLeastBusyGroup = 4;
  const double mean = static_cast<double>(total_rows(problem.key_side, problem.batch)) /
                      (tile_keys * static_cast<double>(greater<int64_t>(problem.batch, 1)));
  const double whole = most_tiles_for(share * greater(lesser(mean, window), 1.0));
  const bool stay_whole = mean <= whole && !problem.key_side.lengths && problem.group_size() < kLeastBusyGroup;
  const int row_bytes = (problem.head_dim + problem.value_dim) * size_of(problem.dtype) + 4 * problem.head_dim;
  // A whole item goes through its queries again for each tile, so those of all blocks must mostly stay in L2.
  const double cached = std::floor(kWholeQueryBytes / (tile_keys * row_bytes * schedule.processors));
  const double unsplit = stay_whole ? whole : most_tiles_for(share);
  schedule.unsplit_keys =
      static_cast<int32_t>(window > cached ? lesser(unsplit, greater(cached, 1.0)) : unsplit) * schedule.tile.keys;
  schedule.cached_queries = kCachedQueryBytes / (row_bytes * problem.group_size());
  // Under a causal mask each item ends by waiting for those before it. A claim takes about a step of a wide head.
  // Without such a mask, an item that is claimed early holds up the others where it stands behind long steps.
  const int width = widest_head(problem);
  if (window <= cached) return schedule;
  if (problem.window_right != kNoWindow || problem.hstu) {
    schedule.steps_ahead = width <= 64 || problem.group_size() >= kLeastBusyGroup ? 4 : 2;
  } else if (width > 64 && width <= 128) {
    schedule.steps_ahead = 4;
  }
  return schedule;
}

// The Hopper kernel finds delta itself where a tile of queries takes up to three steps.
int32_t choose_delta_keys(const BackwardCall& call) {
  const AttentionBackwardProblem& gradients = call.problem;
  const AttentionProblem& problem = gradients.forward;
  if (call.kernel != LongKernel::kHopper || !hopper_may_find_delta(widest_head(problem), call.listing.kind) ||
      gradients.grad_sinks || gradients.grad_lse.data != nullptr ||
      !can_map(problem.out, problem.query_side, problem.batch, problem.heads)) {
    return 0;
  }
  const int32_t keys = call.schedule.tile.keys;
  const bool is_narrow = int64_t{problem.window_left} + problem.window_right <= keys;
  return is_narrow ? kNoWindow : 3 * keys;
}

// A block computes up to four heads of a short sequence at once, but longer ones one after another.
int32_t choose_block_heads(const Context& context, const AttentionProblem& problem) {
  const int64_t rows = total_rows(problem.query_side, problem.batch);
  const bool fills_device = problem.batch * problem.kv_heads >= int64_t{16} * context.processors();
  return fills_device && rows <= problem.batch * kShortLimit ? kShortWarps : 1;
}

BackwardCall describe_call(const Launch& launch, const AttentionBackwardProblem& gradients,
                           const AttentionBackwardPlan& plan) {
  const AttentionProblem& problem = gradients.forward;
  const auto aligned = [&](const HeadRows& like_keys, const HeadRows& like_values) {
    return rows_are_aligned(like_keys, problem.head_dim, problem.dtype) &&
           rows_are_aligned(like_values, problem.value_dim, problem.dtype);
  };
  BackwardCall call;
  call.problem = gradients;
  call.key_items_end = plan.key_items_end;
  call.coarse_work = plan.coarse_work;
  call.has_coarse_row = plan.has_coarse_row;
  call.scratch = plan.scratch;
  call.group_size = problem.group_size();
  call.serial = plan.serial;
  call.inputs_aligned =
      aligned(problem.q, problem.out) && aligned(problem.k, problem.v) && aligned(problem.q, gradients.grad_out);
  call.outputs_aligned = aligned(gradients.grad_q, gradients.grad_v) && aligned(gradients.grad_k, gradients.grad_v);
  AttentionCall& listing = call.listing;
  listing.problem = problem;
  listing.problem.window_left = listing.problem.window_right = kNoWindow;  // So that sequences are ranked by length.
  listing.problem.dropout = {};
  listing.faults = launch.faults;
  listing.has_offsets_alone = has_offsets_alone(problem);
  listing.has_counts = problem.hstu.has_counts();
  listing.has_spare_offsets = has_spare_offsets(problem);
  listing.sequences = listing.sequences_at_once = static_cast<int32_t>(problem.batch);
  listing.entries = plan.entries;
  listing.block_bounds = plan.block_bounds;
  listing.kind = gradients.grad_bias ? ScoreKind::kGeneral : choose_score_kind(problem, true);
  if (listing.kind == ScoreKind::kMask) listing.kind = ScoreKind::kBias;
  if (listing.kind != ScoreKind::kPlain && is_wide(problem)) listing.kind = ScoreKind::kGeneral;
  call.drops = static_cast<bool>(problem.dropout);
  call.shapes_scores = shapes_scores(listing.problem);
  return call;
}

void clear(const Launch& launch, float* data, int64_t elements) {
  if (elements == 0) return;
  check(cudaMemsetAsync(data, 0, elements * sizeof(float), static_cast<cudaStream_t>(launch.stream)),
        "clear a gradient");
}

void launch_slice(const Launch& launch, const BackwardCall& call) {
  const AttentionProblem& problem = call.problem.forward;
  launch_first(launch, call);
  if (call.listing.list == nullptr) return;
  launch_row_terms(launch, call, most_tiles(problem, problem.query_side, call.schedule.tile.queries) * problem.heads);
  const int64_t most_items = most_tiles(problem, problem.key_side, call.schedule.tile.keys) * problem.kv_heads;
  if (call.kernel == LongKernel::kGeneral) return launch_portable(launch, call, most_items);
  if (call.kernel == LongKernel::kPlain) {
    launch_plain(launch, call, most_items);
  } else if (problem.dtype == DType::kFloat16) {
    launch_hopper<DType::kFloat16>(launch, call, most_items);
  } else {
    launch_hopper<DType::kBFloat16>(launch, call, most_items);
  }
  if (!problem.hstu) launch_portable(launch, call, 2 * most_items);  // HSTU has no coarse rows.
}

}  // namespace
}  // namespace backward

AttentionBackwardPlan plan_attention_backward(const Context& /*context*/, const AttentionBackwardProblem& problem,
                                              Arena& arena) {
  const AttentionProblem& forward = problem.forward;
  const int64_t tiles = greater(backward::most_tiles(forward, forward.query_side, backward::kLeastTile),
                                backward::most_tiles(forward, forward.key_side, backward::kLeastTile));
  require_supported(
      greater(tiles, forward.batch) < backward::kMaxItems / forward.heads,
      "there are {} sequences of {} heads; on a GPU, (sequences + tokens / {}) * heads must be below 2^31",
      forward.batch, forward.heads, backward::kLeastTile);
  AttentionBackwardPlan plan;
  plan.list = arena.take<WorkList>(1);
  plan.entries = arena.take<WorkEntry>(backward::most_entries(forward));
  plan.key_items_end = arena.take<uint32_t>(backward::most_entries(forward));
  plan.coarse_work = arena.take<backward::CoarseWork>(1);
  plan.has_coarse_row = arena.take<int32_t>(forward.batch);
  if (forward.block_bias) plan.block_bounds = arena.take<int64_t>(forward.batch + 1);
  backward::RowScratch& scratch = plan.scratch;
  scratch.head_rows = total_rows(forward.query_side, forward.batch);
  scratch.batch_rows = forward.query_side.is_packed ? 0 : forward.query_side.rows;
  scratch.sum_columns = lesser(round_up(forward.head_dim, 8), kSliceWidth);
  const int64_t rows = scratch.head_rows * forward.heads;
  scratch.lse = arena.take<float>(rows);
  scratch.minus_delta = arena.take<float>(rows);
  scratch.shift = arena.take<float>(rows);
  if (problem.grad_sinks) scratch.sink_terms = arena.take<float>(rows);
  scratch.shares = arena.take<int32_t>(rows);
  scratch.sums = arena.take<float>(rows * scratch.sum_columns);
  plan.mask_ranges = plan_mask_ranges(forward, arena);
  plan.serial = backward::plan_serial_axes(problem, arena);
  return plan;
}

void attention_backward(const Launch& launch, const AttentionBackwardProblem& gradients,
                        const AttentionBackwardPlan& plan) {
  using namespace backward;
  const AttentionProblem& problem = gradients.forward;
  BackwardCall call = describe_call(launch, gradients, plan);
  call.kernel = choose_long_kernel(launch.context, call);
  call.schedule = choose_schedule(launch.context, problem, call.kernel);
  call.delta_keys = choose_delta_keys(call);
  call.block_heads = choose_block_heads(launch.context, problem);
  Tiling& tiling = call.listing.tiling;
  tiling.pack_heads(problem, 0);
  tiling.short_limit = runs_short(call) ? kShortLimit : 0;
  tiling.q_tile_queries = call.schedule.tile.queries;
  tiling.item_q_tiles = 1;
  const bool may_be_long =
      most_entries(problem) > 0 && greater(problem.query_side.rows, problem.key_side.rows) > tiling.short_limit;
  call.listing.list = may_be_long ? plan.list : nullptr;

  for (const TermGradient& term :
       {gradients.grad_bias, gradients.grad_block_bias, gradients.grad_relative_bias, gradients.grad_time_bias}) {
    clear(launch, term.data, term.elements);
  }
  const bool copies_table = call.serial.table_copies > 1;
  if (copies_table) clear(launch, call.serial.tables, call.serial.table_copies * gradients.grad_relative_bias.elements);
  if (gradients.grad_sinks) clear(launch, call.scratch.sink_terms, call.scratch.head_rows * problem.heads);
  if (plan.block_bounds != nullptr) launch_block_bounds(launch, call.listing);
  if (plan.mask_ranges && call.kernel == LongKernel::kHopper && may_be_long) {
    call.listing.mask_ranges = plan.mask_ranges;
    find_mask_ranges(launch, problem, plan.mask_ranges);
  }
  launch_slice(launch, call);
  if (copies_table) launch_table_sum(launch, call);
  if (gradients.grad_sinks) launch_sink_gradient(launch, call);
  if (!may_be_long) return;
  // The first slice has given the terms' gradients.
  call.problem.grad_bias = call.problem.grad_block_bias = call.problem.grad_relative_bias =
      call.problem.grad_sinks = {};
  while ((call.first_column += kSliceWidth) < widest_head(problem)) launch_slice(launch, call);
}

}  // namespace serrate::cuda
