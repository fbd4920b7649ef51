// Chooses attention's kernels. Nothing here depends on the lengths, and the workspace not even on addresses.
#include "cuda/attention/forward/forward.hpp"

#include <bit>
#include <numbers>

#include "core/require.hpp"
#include "cuda/attention/common/layout.hpp"
#include "cuda/attention/common/ragged_maps.hpp"
#include "cuda/attention/forward/kernels.hpp"
#include "cuda/attention/forward/single_kernel.hpp"
#include "cuda/attention/forward/tiles.hpp"

namespace serrate::cuda {
namespace {

constexpr int64_t kMaxItems = int64_t{1} << 31;
constexpr int64_t kMaxShortStride = 1 << 30;  // Its bytes fit in 32 bits.
constexpr int kLeastItemRows = 32;
constexpr int32_t kCachedKeyBytes = 16 << 20;  // A third of an H100's L2, whose two halves each keep a copy.

AttentionCall describe_call(const Launch& launch, const AttentionProblem& problem) {
  AttentionCall call;
  call.problem = problem;
  call.faults = launch.faults;
  call.has_offsets_alone = has_offsets_alone(problem);
  call.has_counts = problem.hstu.has_counts();
  call.has_spare_offsets = has_spare_offsets(problem);
  const DType dtype = problem.dtype;
  call.inputs_aligned = rows_are_aligned(problem.q, problem.head_dim, problem.query_dtype()) &&
                        rows_are_aligned(problem.k, problem.head_dim, problem.key_dtype()) &&
                        rows_are_aligned(problem.v, problem.value_dim, problem.key_dtype());
  call.output_aligned = rows_are_aligned(problem.out, problem.value_dim, dtype);
  const ScoreTerm& bias = problem.bias;
  call.bias_aligned =
      bias.dtype == dtype && bias.column_stride == 1 &&
      is_aligned(bias.data, bias.batch_stride | bias.head_stride | bias.row_stride | problem.bias_columns, dtype);
  call.kind = choose_score_kind(problem, call.bias_aligned);
  if (call.kind != ScoreKind::kPlain && hopper_family(problem) != HopperFamily::kUsual) call.kind = ScoreKind::kGeneral;
  call.is_latent = is_latent(problem);
  AttentionProblem unbiased = problem;
  unbiased.bias = {};
  unbiased.dropout = {};
  call.has_bias_alone = !shapes_scores(unbiased) && is_moderate(problem.scale);
  call.log2_unit = score_unit(call.problem) * std::numbers::log2e_v<float>;
  if (call.kind == ScoreKind::kSoftCap) call.cap_series = fit_cap_series(problem);
  return call;
}

bool has_fast_layout(const AttentionCall& call) {
  return call.problem.dtype != DType::kFloat32 && call.inputs_aligned && call.output_aligned &&
         !call.problem.disentangled;
}

enum class LongKernel { kPortable, kHopper, kHopperFloat };

bool runs_on_hopper(const Context& context, const AttentionCall& call) {
  const AttentionProblem& problem = call.problem;
  const PageTable& pages = problem.cache.pages;
  const HopperFamily family = hopper_family(problem);
  if (!context.is_hopper() || !has_fast_layout(call) || !hopper_kernel(call, family)) return false;
  if (!can_map(in_words(problem.q, problem.query_dtype()), problem.query_side, problem.batch, problem.heads))
    return false;
  if (pages && (pages.pages == 0 || pages.page_size % kPageBoxKeys != 0)) return false;
  // Pages are mapped as the entries of a padded batch are.
  const AttentionSide key_side = pages ? AttentionSide{{}, {}, pages.page_size} : problem.key_side;
  const int64_t key_entries = pages ? pages.pages : problem.batch;
  return can_map(in_words(problem.k, problem.key_dtype()), key_side, key_entries, problem.kv_heads) &&
         can_map(in_words(problem.v, problem.key_dtype()), key_side, key_entries, problem.kv_heads);
}

int choose_pack_shift(const AttentionProblem& problem) {
  // A patch of the dropout mask spans queries that are 8 apart, and such queries share entries of a relative table.
  if (problem.dropout.threshold != 0 || problem.relative_bias) return 0;
  return lesser(std::countr_zero(static_cast<uint32_t>(problem.group_size())), kMaxPackShift);
}

LongKernel choose_long_kernel(const Context& context, const AttentionCall& call) {
  if (runs_on_hopper(context, call)) return LongKernel::kHopper;
  return suits_hopper_float(context, call, choose_pack_shift(call.problem)) ? LongKernel::kHopperFloat
                                                                            : LongKernel::kPortable;
}

Tiling choose_tiling(const AttentionCall& call, LongKernel kernel) {
  const AttentionProblem& problem = call.problem;
  const int width = tile_width(problem);
  const PortableTiles portable =
      portable_tiles(portable_width(problem), portable_is_shaped(call), problem.dtype == DType::kFloat32);
  Tiling tiling;
  const bool may_be_short =
      has_fast_layout(call) && !problem.cache && !call.split && !is_wide(problem) &&
      greater(problem.q.row_stride, greater(problem.k.row_stride, problem.v.row_stride)) <= kMaxShortStride;
  const bool is_worthwhile = kernel != LongKernel::kHopper || short_kernel_pays(problem, short_tiles(width).limit);
  tiling.short_limit = may_be_short && is_worthwhile ? short_tiles(width).limit : 0;
  tiling.split_queries = call.split.most_queries;
  tiling.pack_heads(problem, choose_pack_shift(problem));
  const int q_tile_rows = kernel == LongKernel::kPortable ? portable.warps * portable.warp_rows : 64;
  tiling.q_tile_queries = q_tile_rows >> tiling.pack_shift;
  tiling.item_q_tiles =
      kernel == LongKernel::kHopper ? hopper_kernel(call, hopper_family(problem))->tiles.q_tiles() : 1;
  tiling.cached_keys = kCachedKeyBytes / ((problem.head_dim + problem.value_dim) * size_of(problem.dtype));
  return tiling;
}

void use_single_kernel_if_small(AttentionCall& call, int processors) {
  const int q_tiles = single_kernel_q_tiles(call.problem, call.tiling, processors);
  if (q_tiles == 0) return;
  call.is_single_kernel = true;
  call.tiling.short_limit = 0;
  call.tiling.item_q_tiles = q_tiles;
  const int64_t items = most_items(call.problem.query_side, call.tiling, call.problem.batch);
  call.static_blocks = static_cast<int32_t>(lesser<int64_t>(items, processors));
}

template <DType kType>
void launch_first(const Launch& launch, const AttentionCall& call) {
  if (call.sequences > 0 && (call.split || call.problem.cache.pages)) return launch_prepare_cache(launch, call);
  if constexpr (kType != DType::kFloat32) {
    if (call.tiling.short_limit > 0) return launch_short<kType>(launch, call);
  }
  launch_prepare(launch, call);
}

template <DType kType>
void launch_long(const Launch& launch, const AttentionCall& call, LongKernel kernel) {
  const int64_t items = most_items(call.problem.query_side, call.tiling, call.sequences);
  if constexpr (kType != DType::kFloat32) {
    if (kernel == LongKernel::kHopper) {
      using enum HopperFamily;
      const HopperFamily family = hopper_family(call.problem);
      if (family == kWide) return launch_hopper<kType, kWide>(launch, call, items);
      if (family == kFloat8Cache) return launch_hopper<kType, kFloat8Cache>(launch, call, items);
      if (family == kFloat8) return launch_hopper<kType, kFloat8>(launch, call, items);
      return launch_hopper<kType, kUsual>(launch, call, items);
    }
  }
  if (kernel == LongKernel::kHopperFloat) return launch_hopper_float(launch, call, items);
  launch_portable<kType>(launch, call, items);
}

template <DType kType>
void launch_kernels(const Launch& launch, const AttentionCall& call, LongKernel kernel) {
  if (call.block_bounds != nullptr) launch_block_bounds(launch, call);
  if (call.is_single_kernel) return launch_long<kType>(launch, call, kernel);
  launch_first<kType>(launch, call);
  // The long sequences' blocks take over multiprocessors as the split's leave them, so an empty list costs no time.
  if (call.split) (call.split.on_hopper ? launch_latent : launch_split)(launch, call);
  if (call.list != nullptr) launch_long<kType>(launch, call, kernel);
  if (call.split.teams > 1) launch_combine(launch, call);
}

// Only the addresses tell which of the two splits a call takes, so they share memory that holds either.
void plan_splits(const Context& context, const AttentionProblem& problem, AttentionPlan& plan, Arena& arena) {
  KeySplit &split = plan.split, &latent = plan.latent_split;
  split = choose_split(context, problem);
  if (!split) return;
  if (context.is_hopper() && may_split_on_hopper(problem)) latent = choose_split(context, problem, true);
  const int64_t rows = greater(split.kv_chunk_rows(problem.heads), latent.kv_chunk_rows(problem.heads));
  split.line = latent.line = arena.take<LineEntry>(plan.sequences_at_once);
  split.cuts = latent.cuts = arena.take<CutSequence>(greater(split.teams, latent.teams));
  split.partials = latent.partials = arena.take<PartialSoftmax>(rows);
  split.sums = latent.sums = arena.take<float>(rows * problem.value_dim);
}

// Whether the list has room for as many long sequences as the rows can hold. It ends at the first bad offset.
bool lists_all(const AttentionCall& call, const AttentionPlan& plan) {
  const AttentionProblem& problem = call.problem;
  return call.has_offsets_alone && !plan.split && problem.batch < kMaxItems / 4 / problem.heads &&
         problem.query_side.rows / (call.tiling.short_limit + 1) <= plan.sequences_at_once;
}

}  // namespace

AttentionPlan plan_attention(const Context& context, const AttentionProblem& problem, Arena& arena) {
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
  plan_splits(context, problem, plan, arena);
  if (!plan.split) plan.mask_ranges = plan_mask_ranges(problem, arena);
  return plan;
}

void attention(const Launch& launch, const AttentionProblem& problem, const AttentionPlan& plan) {
  if (problem.batch == 0 && !problem.query_side.is_packed) return;
  AttentionCall call = describe_call(launch, problem);
  const LongKernel kernel = choose_long_kernel(launch.context, call);
  const bool on_hopper = kernel == LongKernel::kHopper;
  if (has_fast_layout(call))
    call.split = on_hopper && call.is_latent && plan.latent_split ? plan.latent_split : plan.split;
  const KeySplit& split = call.split;
  if (on_hopper && !split) call.lengths = likely_lengths(problem);
  call.tiling = choose_tiling(call, kernel);
  call.on_hopper = on_hopper;
  if (on_hopper && !split) use_single_kernel_if_small(call, launch.context.processors());
  const bool may_be_long = problem.batch > 0 && problem.query_side.rows > split.most_queries &&
                           greater(problem.query_side.rows, problem.key_side.rows) > call.tiling.short_limit;
  call.list = may_be_long ? plan.list : nullptr;
  call.entries = plan.entries;
  call.sequences_at_once = lists_all(call, plan) ? static_cast<int32_t>(problem.batch) : plan.sequences_at_once;
  call.block_bounds = plan.block_bounds;
  if (plan.mask_ranges && on_hopper && !call.is_single_kernel) {
    call.mask_ranges = plan.mask_ranges;
    find_mask_ranges(launch, problem, call.mask_ranges);
  }
  do {
    call.sequences = static_cast<int32_t>(lesser<int64_t>(call.sequences_at_once, problem.batch - call.first_sequence));
    if (problem.dtype == DType::kFloat16) launch_kernels<DType::kFloat16>(launch, call, kernel);
    if (problem.dtype == DType::kBFloat16) launch_kernels<DType::kBFloat16>(launch, call, kernel);
    if (problem.dtype == DType::kFloat32) launch_kernels<DType::kFloat32>(launch, call, kernel);
    call.first_sequence += call.sequences;
  } while (call.first_sequence < problem.batch);
}

}  // namespace serrate::cuda
