#include "cuda/gemm/chain/chain.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <utility>

#include "cuda/gemm/layout.hpp"

namespace serrate::cuda {
namespace {

constexpr int64_t kMostFewRows = 32, kMostRowsInParts = 256;
// With fewer, a step's tiles do not fill the device, and each step waits for the one before. A gate saves two passes.
constexpr int64_t kLeastChainRows = 4097, kLeastGatedRows = 512;
// Conflicts count packets in 32 bits, and the kernel rows and tickets.
constexpr int64_t kMostMatrixBytes = int64_t{1} << 33;
// FP8 sums stay on the tensor cores, at about 14 bits. Up to here that is far less than rounding the operands costs.
constexpr int64_t kMostFloat8Depth = 4096;
// Larger weights would not stay in the L2 cache from one block of rows to the next.
constexpr int64_t kMostCachedWeightBytes = 16 << 20;

int64_t tiles_across(int64_t columns) { return ceil_div<int64_t>(columns, kChainColumns); }

// All the tiles of a row must be held at once, by a part of the device that other work is sure to leave.
bool may_exchange(const Context& context, int64_t columns) { return 4 * tiles_across(columns) <= context.processors(); }

// The memory of an operand. A stride of 0 stands for one that every tile reads.
struct Span {
  intptr_t start = 0;
  int64_t bytes = 0;
  int64_t row_bytes = 0;
  bool is_written = false;

  bool conflicts_with(const Span& other) const {
    return (is_written || other.is_written) && bytes > 0 && other.bytes > 0 && start < other.start + other.bytes &&
           other.start < start + bytes;
  }
};

auto spans_of(const FusedProduct& fused) {
  const LinearProblem& p = fused.product;
  const auto rows = [&](const void* data, int64_t stride, DType dtype, bool is_written) {
    const int64_t row_bytes = stride * size_of(dtype);
    return Span{reinterpret_cast<intptr_t>(data), p.rows * row_bytes, row_bytes, is_written};
  };
  const auto whole = [](const StridedVector& vector, int64_t count) {
    return Span{reinterpret_cast<intptr_t>(vector.data), count * size_of(vector.dtype)};
  };
  const FusedNorm& norm = fused.norm;
  const QuantizedRows& quantized = fused.quantized;
  const int64_t angles = int64_t{fused.rotation.positions} * fused.rotation.pairs;
  return std::array{rows(p.x.data, p.x.row_stride, p.dtype, false),
                    rows(p.row_scale.data, 1, p.row_scale.dtype, false),
                    rows(norm.residual.data, norm.residual.row_stride, norm.dtype, false),
                    rows(norm.sum.data, norm.sum.row_stride, norm.dtype, true),
                    rows(p.out.data, p.out.row_stride, p.out_dtype, true),
                    rows(quantized.values, fused.width(), quantized.form.dtype, true),
                    rows(quantized.scales, quantized ? 1 : 0, DType::kFloat32, true),
                    whole(p.bias, p.columns),
                    whole(p.column_scale, p.columns),
                    whole(norm.scale, p.columns),
                    whole(norm.bias, p.columns),
                    whole({fused.rotation.query_norm.scale, fused.rotation.query_norm.dtype}, 2 * fused.rotation.pairs),
                    whole({fused.rotation.key_norm.scale, fused.rotation.key_norm.dtype}, 2 * fused.rotation.pairs),
                    whole({fused.rotation.cos, DType::kFloat32}, angles),
                    whole({fused.rotation.sin, DType::kFloat32}, angles)};
}

std::optional<Conflict> conflict_of(const Span& own, const Span& other, int32_t step) {
  const auto packets = [](int64_t bytes) { return static_cast<int32_t>(bytes / kPacketBytes); };
  if (own.row_bytes == 0 || other.row_bytes == 0 || greater(own.bytes, other.bytes) > kMostMatrixBytes) return {};
  if (own.start == other.start && own.row_bytes == other.row_bytes) return Conflict{step};
  return Conflict{step, packets(own.start - other.start), packets(own.row_bytes * kChainRows),
                  packets(other.row_bytes * kChainRows)};
}

// Of `step` with the chain's first `count`. Returns false if they cannot be told by rows, or are too many.
bool find_conflicts(const ChainProblem& chain, int32_t count, ChainStep& step) {
  const auto is_plain = [](const Conflict& conflict) { return conflict.offset == 0 && conflict.own_block == 1; };
  const auto own_spans = spans_of(step.fused);
  for (int32_t earlier = 0; earlier < count; ++earlier) {
    bool has_plain = false;
    for (const Span& other : spans_of(chain.steps[earlier])) {
      for (const Span& own : own_spans) {
        if (!own.conflicts_with(other)) continue;
        const std::optional<Conflict> conflict = conflict_of(own, other, earlier);
        if (conflict && is_plain(*conflict) && std::exchange(has_plain, true)) continue;
        if (!conflict || step.conflict_count == ChainStep::kMostConflicts) return false;
        step.conflicts[step.conflict_count++] = *conflict;
      }
    }
  }
  return true;
}

bool may_follow(const ChainProblem& chain, int32_t count, const FusedProduct& fused) {
  ChainStep step{fused};
  return find_conflicts(chain, count, step);
}

ChainStep::Form form_of(const FusedProduct& fused) {
  using Form = ChainStep::Form;
  const LinearProblem& problem = fused.product;
  const Activation activation = problem.activation;
  if (fused.rotation) return Form::kRotated;
  const bool is_gelu = activation == Activation::kGelu && !fused.is_gated && !fused.norm;
  if (is_gelu && fused.quantized.fixed_scale != 0 && problem.out.row_stride == 0) return Form::kGeluToFloat8;
  if (fused.norm || fused.quantized || problem.out_dtype == DType::kFloat32) return Form::kAny;
  if (activation == Activation::kNone && !fused.is_gated) return Form::kPlain;
  if (activation == Activation::kGelu) return fused.is_gated ? Form::kGatedGelu : Form::kGelu;
  return activation == Activation::kSilu && fused.is_gated ? Form::kGatedSilu : Form::kAny;
}

ChainStep cut_into_tiles(const FusedProduct& fused) {
  const LinearProblem& problem = fused.product;
  const int64_t depth_bytes = problem.depth * size_of(problem.dtype);
  ChainStep step{fused, form_of(fused)};
  step.order = order_tiles(problem.rows, problem.columns, int64_t{kChainCluster} * kChainRows, kChainColumns);
  // Rows that are done in order let the next step start sooner.
  if (step.exchanges() || depth_bytes * problem.columns <= kMostCachedWeightBytes) step.order.band = 1;
  step.row_blocks = static_cast<int32_t>(ceil_div<int64_t>(problem.rows, kChainRows));
  step.units = static_cast<int32_t>(problem.columns / kUnitColumns);
  step.depth_steps = static_cast<int32_t>(ceil_div<int64_t>(depth_bytes, kWgmmaStepBytes));
  step.distance = fused.is_gated ? step.units : fused.rotation ? fused.rotation.pairs / kGroupColumns : 1;
  if (fused.rotation.columns > 0) step.positions = fused.rotation.positions;
  return step;
}

bool is_beyond_32_bits(const LinearProblem& problem) {
  return problem.rows > INT32_MAX / 2 || problem.rows * problem.columns > int64_t{1} << 40 ||
         greater(problem.columns, problem.out.row_stride) > kMostFusedStride;
}

bool suits_tiles(const LinearProblem& problem) {
  return problem.dtype != DType::kFloat32 && !problem.is_exact() && problem.depth > 0 &&
         problem.depth * size_of(problem.dtype) % kPacketBytes == 0 && problem.columns % kUnitColumns == 0;
}

WgmmaTiling tiling_of_parts(const Context& context, const LinearProblem& problem) {
  const int64_t tiles = order_tiles(problem.rows, problem.columns, 64, 64).count();
  return {.rows = 64, .columns = tiles <= context.processors() ? 64 : 128};
}

// As many as keep the device busy, and leave each a depth that is worth a block.
ProductParts plan_parts(const Context& context, const LinearProblem& problem, Fusion fusion, Arena& arena) {
  const WgmmaTiling tiling = fusion == Fusion::kFewRows ? WgmmaTiling{16, 16} : tiling_of_parts(context, problem);
  const int64_t tiles = order_tiles(problem.rows, problem.columns, tiling.rows, tiling.columns).count();
  const int64_t room = (fusion == Fusion::kFewRows ? 3 : 1) * int64_t{context.processors()};
  const int64_t least_bytes = fusion == Fusion::kFewRows ? 1024 : 768;
  ProductParts parts{.rows = static_cast<int32_t>(round_up<int64_t>(problem.rows, tiling.rows))};
  while (parts.count < ProductParts::kMost && 2 * parts.count * tiles <= room &&
         2 * least_bytes * parts.count <= problem.depth * size_of(problem.dtype)) {
    parts.count *= 2;
  }
  parts.data = arena.take<float>(parts.count * problem.columns * parts.rows);
  return parts;
}

bool try_replace_rotation(ChainProblem& chain, const FusedRotation& rotation) {
  FusedProduct rotated = chain.steps[chain.count - 1];
  const bool is_plain = !rotated.is_gated && rotated.product.out_dtype != DType::kFloat32 &&
                        rotated.product.activation == Activation::kNone && !rotated.quantized && !rotated.norm;
  if (!is_plain || (rotated.rotation && rotated.rotation.pairs != rotation.pairs) ||
      rotation.pairs % kGroupColumns != 0 || rotated.product.columns % (2 * rotation.pairs) != 0) {
    return false;
  }
  rotated.rotation = rotation;
  // The tables and scales must not be results of the chain, its last step included.
  const auto spans = spans_of(rotated);
  for (const Span& table : std::span(spans).last(4)) {
    if (std::ranges::any_of(spans, [&](const Span& span) { return table.conflicts_with(span); })) return false;
  }
  if (!may_follow(chain, chain.count - 1, rotated)) return false;
  chain.steps[chain.count - 1] = rotated;
  return true;
}

}  // namespace

Fusion fusion_for(const Context& context, const FusedProduct& fused) {
  const LinearProblem& problem = fused.product;
  if (!context.is_hopper() || problem.is_empty() || !suits_tiles(problem)) return Fusion::kNone;
  if (problem.rows <= kMostFewRows) return Fusion::kFewRows;
  if (problem.rows <= kMostRowsInParts && !problem.is_quantized()) return Fusion::kParts;
  const bool is_too_deep = problem.dtype == DType::kFloat8 && problem.depth > kMostFloat8Depth;
  const bool is_too_large = is_beyond_32_bits(problem);
  return problem.rows < (fused.is_gated ? kLeastGatedRows : kLeastChainRows) || is_too_deep || is_too_large
             ? Fusion::kNone
             : Fusion::kChain;
}

bool may_fuse_norm(const Context& context, const FusedProduct& fused) {
  const LinearProblem& problem = fused.product;
  const Fusion fusion = fusion_for(context, fused);
  if (fusion == Fusion::kChain) return may_exchange(context, problem.columns);
  return fusion != Fusion::kNone && problem.columns <= kMostFewRowsNormWidth && problem.activation == Activation::kNone;
}

bool may_fuse_quantizing(const Context& context, const FusedProduct& fused) {
  return fusion_for(context, fused) == Fusion::kChain && may_exchange(context, fused.product.columns);
}

bool has_bfloat16(const FusedProduct& fused) {
  return std::ranges::count(std::array{fused.product.dtype, fused.product.out_dtype, fused.norm.dtype},
                            DType::kBFloat16) > 0;
}

bool try_append(const Context& context, ChainProblem& chain, const FusedProduct& step) {
  if (chain.count > 0) {
    const FusedProduct& first = chain.steps[0];
    const bool joins = chain.count < ChainProblem::kMostSteps && has_bfloat16(step) == has_bfloat16(first) &&
                       fusion_for(context, first) == Fusion::kChain && fusion_for(context, step) == Fusion::kChain &&
                       may_follow(chain, chain.count, step);
    if (!joins) return false;
  }
  chain.steps[chain.count++] = step;
  return true;
}

bool try_rotate_last(ChainProblem& chain, int32_t first, const FusedRotation& rotation) {
  const FusedRotation& before = chain.steps[chain.count - 1].rotation;
  const bool has_same_angles =
      before.cos == rotation.cos && before.sin == rotation.sin && before.positions == rotation.positions;
  if (first != before.columns || (first > 0 && !has_same_angles)) return false;
  FusedRotation longer = rotation;
  longer.query_norm = before.query_norm;
  longer.key_norm = before.key_norm;
  return try_replace_rotation(chain, longer);
}

bool try_normalize_last(const Context& context, ChainProblem& chain, int32_t first, int32_t head_size,
                        const HeadNorm& norm) {
  const FusedProduct& last = chain.steps[chain.count - 1];
  FusedRotation normed = last.rotation;
  const HeadNorm& before = normed.query_norm;
  const bool follows = first == 0 || (before.dtype == norm.dtype && before.epsilon == norm.epsilon);
  // The lengths of a head's units lie in one packet.
  const bool fits = head_size == kUnitColumns || head_size == 2 * kUnitColumns || head_size == 4 * kUnitColumns;
  if (first != before.end || first != normed.normed_columns() || first < normed.columns || !follows || !fits ||
      fusion_for(context, last) != Fusion::kChain) {
    return false;
  }
  normed.pairs = head_size / 2;
  if (first == 0) normed.query_norm = norm;
  normed.key_norm = norm;
  return try_replace_rotation(chain, normed);
}

ChainPlan plan_chain(const Context& context, const ChainProblem& chain, Arena& arena) {
  ChainPlan plan;
  ChainSchedule& schedule = plan.schedule;
  for (; schedule.count < chain.count; ++schedule.count) {
    ChainStep& step = schedule.steps[schedule.count] = cut_into_tiles(chain.steps[schedule.count]);
    step.first_ticket = schedule.count == 0 ? 0 : schedule.tickets();
    find_conflicts(chain, schedule.count, step);
  }
  const FusedProduct& first = chain.steps[0];
  if (const Fusion fusion = fusion_for(context, first); fusion != Fusion::kChain) {
    if (first.norm) plan.parts = plan_parts(context, first.product, fusion, arena);
    return plan;
  }
  if (chain.count == 1 && !schedule.steps[0].exchanges()) return plan;
  const auto take = [&](int64_t words) {
    words = round_up<int64_t>(words, Arena::kAlignment / sizeof(uint32_t));
    plan.scratch_words += words;
    return arena.take<uint32_t>(words);
  };
  schedule.counter = take(1);
  for (int32_t i = 0; i < chain.count; ++i) {
    ChainStep& step = schedule.steps[i];
    const int64_t rows = int64_t{step.row_blocks} * kChainRows;
    if (i + 1 < chain.count) step.done = take(step.row_blocks);
    if (step.fused.norm) step.moments = take(rows * step.words_for(2));
    if (step.finds_scales()) step.largest = take(rows * step.words_for(1));
    if (step.length_words() > 0) step.lengths = take(rows * step.length_words());
  }
  return plan;
}

void run_chain(const Launch& launch, const ChainPlan& plan) {
  const FusedProduct& first = plan.schedule.steps[0].fused;
  const Fusion fusion = fusion_for(launch.context, first);
  if (fusion == Fusion::kChain) return launch_chain_kernel(launch, plan);
  if (!first.norm) return multiply_few_rows(launch, first);
  LinearProblem terms = first.product;
  terms.bias = {};
  terms.out_dtype = DType::kFloat32;
  terms.out = {plan.parts.data, terms.columns};
  if (fusion == Fusion::kFewRows) {
    multiply_few_rows(launch, {terms}, plan.parts);
  } else {
    multiply_wgmma_tiles(launch, terms, tiling_of_parts(launch.context, terms), plan.parts);
  }
  normalize_few_rows(launch, first, plan.parts);
}

bool is_whole_in_packets(const LinearProblem& problem) {
  const uint64_t out_bits =
      reinterpret_cast<uintptr_t>(problem.out.data) | problem.out.row_stride * size_of(problem.out_dtype);
  return suits_tiles(problem) && !is_beyond_32_bits(problem) && problem.dtype != DType::kFloat8 &&
         out_bits % kPacketBytes == 0;
}

bool gains_by_turns(const Context& context, const LinearProblem& problem) {
  // Beyond this depth an epilogue counts for little, and the widest tiles load less.
  constexpr int64_t kMostDepthBytes = 3072;
  constexpr int64_t kLeastWaves = 3;
  constexpr double kLeastUse = 0.87;
  const int64_t clusters = context.processors() / kChainCluster;
  const ChainStep step = cut_into_tiles({problem});
  const int64_t waves = ceil_div<int64_t>(step.order.count(), clusters);
  const auto computed = static_cast<double>(waves * clusters * kChainCluster * kChainRows * kChainColumns);
  return step.form != ChainStep::Form::kAny && problem.depth * size_of(problem.dtype) <= kMostDepthBytes &&
         waves >= kLeastWaves && static_cast<double>(problem.rows * problem.columns) >= kLeastUse * computed;
}

void multiply_in_turns(const Launch& launch, const LinearProblem& problem) {
  ChainPlan plan;
  plan.schedule.steps[plan.schedule.count++] = cut_into_tiles({problem});
  launch_chain_kernel(launch, plan);
}

}  // namespace serrate::cuda
