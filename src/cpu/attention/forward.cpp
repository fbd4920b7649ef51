// Cuts a batch into tiles and hands them to the threads. How a sequence is cut depends on its own lengths alone, so
// every call is batch invariant, with any number of threads.
#include "cpu/attention/forward.hpp"

#include <algorithm>
#include <span>

#include "cpu/attention/forward_tile.hpp"
#include "cpu/device.hpp"

namespace serrate::cpu {
namespace {

// How a sequence that has queries is cut.
class Tiling {
 public:
  Tiling(const AttentionProblem& problem, const Sequence& sequence)
      : group_(problem.group_size()),
        queries_(std::min<int32_t>(sequence.queries, kTileQueries)),
        heads_(std::min<int32_t>(group_, kTileQueries / queries_)),
        tiles_down_(ceil_div(sequence.queries, queries_)),
        tiles_across_group_(ceil_div(group_, heads_)) {}

  int64_t tiles_per_key_head() const { return int64_t{tiles_down_} * tiles_across_group_; }

  // Neighbours share their keys. Later queries come first, because they are the costliest under a causal mask.
  AttentionTile tile(const ScheduledSequence& entry, int64_t batch, int64_t index) const {
    const auto across = static_cast<int32_t>(index / tiles_down_);
    const int32_t first_query = (tiles_down_ - 1 - static_cast<int32_t>(index % tiles_down_)) * queries_;
    const int32_t head_in_group = across % tiles_across_group_ * heads_;
    return {.sequence = entry.sequence,
            .batch = batch,
            .block_start = entry.block_start,
            .first_query = first_query,
            .queries = std::min(entry.sequence.queries - first_query, queries_),
            .first_head = across / tiles_across_group_ * group_ + head_in_group,
            .heads = std::min(group_ - head_in_group, heads_)};
  }

 private:
  int32_t group_;
  int32_t queries_;
  int32_t heads_;
  int32_t tiles_down_;
  int32_t tiles_across_group_;
};

// Returns the number of tiles.
int64_t schedule(const AttentionProblem& problem, ScheduledSequence* sequences) {
  int64_t tiles = 0;
  for (ScheduledSequence& entry : std::span(sequences, problem.batch)) {
    entry.first_tile = tiles;
    if (entry.sequence.queries > 0) tiles += Tiling(problem, entry.sequence).tiles_per_key_head() * problem.kv_heads;
  }
  return tiles;
}

void zero_rows(const AttentionProblem& problem, int64_t batch, int64_t first, int64_t end) {
  constexpr int64_t kRowsAtOnce = 16;  // Keeps the writes close together in either order of the axes.
  for (int64_t row = first; row < end; row += kRowsAtOnce) {
    const int64_t rows = std::min(end - row, kRowsAtOnce);
    for (int32_t head = 0; head < problem.heads; ++head) {
      fill_zeros(head_matrix(problem.out, problem.dtype, batch, row, head), rows, problem.value_dim);
      if (problem.lse.data != nullptr) fill_zeros(head_matrix(problem.lse, DType::kFloat32, batch, row, head), rows, 1);
    }
  }
}

void zero_padding(const Context& context, const AttentionProblem& problem,
                  std::span<const ScheduledSequence> sequences) {
  const AttentionSide& side = problem.query_side;
  if (side.is_packed && sequences.empty()) return zero_rows(problem, 0, 0, side.rows);
  if (side.is_packed) {
    const Sequence& last = sequences.back().sequence;
    zero_rows(problem, 0, 0, sequences.front().sequence.first_query);
    zero_rows(problem, 0, last.first_query + last.query_slot, side.rows);
  }
  if (!side.lengths) return;
  parallel_for(context, problem.batch, [&](int64_t batch, int) {
    const Sequence& sequence = sequences[batch].sequence;
    zero_rows(problem, batch, sequence.first_query + sequence.queries, sequence.first_query + sequence.query_slot);
  });
}

}  // namespace

void read_sequences(const Launch& launch, const AttentionProblem& problem, ScheduledSequence* sequences) {
  int64_t block_end = 0;
  for (int64_t batch = 0; batch < problem.batch; ++batch) {
    Sequence sequence;
    if (const Fault fault = read_sequence(problem, batch, sequence)) report_fault(launch, fault);
    const KeyRange keys = seen_keys(problem, sequence);
    if (const Fault fault = problem.cache.pages.check(batch, keys.begin, keys.end)) report_fault(launch, fault);
    sequences[batch] = {sequence, block_end};
    if (problem.block_bias) block_end += int64_t{sequence.queries} * sequence.keys;
    if (block_end > problem.block_bias_elements) report_fault(launch, {kBlocksTooFew, 0, batch, block_end});
  }
}

AttentionPlan plan_attention(const Context& context, const AttentionProblem& problem, Arena& arena) {
  return {arena.take<ScheduledSequence>(problem.batch), {context, attention_scratch_floats(problem), arena}};
}

void attention(const Launch& launch, const AttentionProblem& problem, const AttentionPlan& plan) {
  read_sequences(launch, problem, plan.sequences);
  const int64_t tiles = schedule(problem, plan.sequences);
  const std::span<const ScheduledSequence> sequences(plan.sequences, problem.batch);
  zero_padding(launch.context, problem, sequences);
  parallel_for(launch.context, tiles, [&](int64_t index, int thread) {
    const auto entry = std::ranges::upper_bound(sequences, index, {}, &ScheduledSequence::first_tile) - 1;
    const Tiling tiling(problem, entry->sequence);
    attend(problem, tiling.tile(*entry, entry - sequences.begin(), index - entry->first_tile), plan.scratch[thread]);
  });
}

}  // namespace serrate::cpu
