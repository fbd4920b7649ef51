// Every element of a gradient has one owner, which sums it in a fixed order, so the bits never depend on the threads.
//
// Whole   As a rule an item is one key head of one sequence, and gives all three gradients from five products.
// Split   A sequence too large for that to keep the threads busy has items for ranges of keys and items for tiles of
//         queries. Both compute the scores, which makes seven products.
// Coarse  The statistics of rows with a coarse lse are recomputed once: by a whole item as it goes, and for a split
//         sequence in a pass before its items.
// Terms   The gradient of a bias takes a pass of its own, divided along the axes that the bias does not broadcast.
//         HSTU's tables are mostly shared by all heads, so their one pass is dealt out to a fixed number of parts.
#include "cpu/attention/backward.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "cpu/attention/backward_tile.hpp"

namespace serrate::cpu {
namespace {

// The keys of a split item. As many have their sums in a thread's scratch.
constexpr int32_t kRangeKeys = 4 * kTileKeys;
constexpr int64_t kTableParts = 32;

int64_t hstu_table_elements(const AttentionBackwardProblem& problem) {
  return problem.forward.hstu ? problem.grad_relative_bias.elements + problem.grad_time_bias.elements : 0;
}

int64_t rows_of(const AttentionProblem& problem, const AttentionSide& side) {
  return side.rows * (side.is_packed ? 1 : problem.batch);
}

int64_t sum_width(const AttentionProblem& problem) { return problem.head_dim + problem.value_dim; }

double cost_of(const Sequence& sequence) { return static_cast<double>(sequence.queries) * sequence.keys; }

struct Range {
  int64_t first, end;
};

// The one entry of an axis that an item owns, or all of an axis that is summed over.
Range owned(bool is_divided, int64_t index, int64_t size) {
  return is_divided ? Range{index, index + 1} : Range{0, size};
}

class BackwardRun {
 public:
  BackwardRun(const Context& context, const AttentionBackwardProblem& problem, const AttentionBackwardPlan& plan)
      : context_(context),
        problem_(problem),
        forward_(problem.forward),
        plan_(plan),
        sequences_(plan.sequences, forward_.batch) {}

  void zero_padding() const {
    const auto zero = [&](const AttentionSide& side, const HeadRows& rows, int32_t heads, int32_t dim, auto used) {
      int64_t done = 0;
      const auto up_to = [&](int64_t batch, int64_t end) {
        for (int64_t row = done; row < end; ++row) {
          fill_zeros(Matrix(rows.data, forward_.dtype, rows.head_stride).shifted(rows.offset(batch, row, 0)), heads,
                     dim);
        }
      };
      for (int64_t batch = 0; batch < forward_.batch; ++batch) {
        const Range range = used(sequences_[batch].sequence);
        if (side.is_packed) up_to(0, range.first);
        done = range.end;
        if (!side.is_packed) up_to(batch, side.rows);
      }
      if (side.is_packed) up_to(0, side.rows);
    };
    const auto queries = [](const Sequence& at) { return Range{at.first_query, at.first_query + at.queries}; };
    const auto keys = [](const Sequence& at) { return Range{at.first_key, at.first_key + at.keys}; };
    zero(forward_.query_side, problem_.grad_q, forward_.heads, forward_.head_dim, queries);
    zero(forward_.key_side, problem_.grad_k, forward_.kv_heads, forward_.head_dim, keys);
    zero(forward_.key_side, problem_.grad_v, forward_.kv_heads, forward_.value_dim, keys);
  }

  void differentiate_rows() {
    double total = 0;
    for (const ScheduledSequence& entry : sequences_) total += cost_of(entry.sequence) * forward_.kv_heads;
    greatest_whole_cost_ = 1.4 * total / context_.processors();
    for_each_item(
        [&](const Sequence& at) { return is_split(at) && !forward_.hstu ? query_tiles(at) * forward_.heads : 0; },
        [&](int64_t batch, int64_t index, float* scratch) {
          open(tile_at(batch, index % forward_.heads, index / forward_.heads), scratch, BackwardTile::kRecompute);
        });
    for_each_item([&](const Sequence& at) { return items_per_key_head(at) * forward_.kv_heads; },
                  [&](int64_t batch, int64_t index, float* scratch) { run_item(batch, index, scratch); });
  }

  void differentiate_terms() const {
    if (forward_.hstu) return differentiate_hstu_tables();
    if (const TermGradient& bias = problem_.grad_bias) {
      sum_scores(bias, bias.batch_stride != 0, [&](const AttentionTile& tile, int32_t key, const Scores& scores) {
        float* first = bias.data + tile.batch * bias.batch_stride + tile.first_head * bias.head_stride;
        add_block(scores, first + tile.first_query * bias.row_stride + key * bias.column_stride, bias.row_stride,
                  bias.column_stride);
      });
    }
    if (const TermGradient& blocks = problem_.grad_block_bias) {
      sum_scores(blocks, true, [&](const AttentionTile& tile, int32_t key, const Scores& scores) {
        const int64_t keys = tile.sequence.keys;
        float* first = blocks.data + tile.first_head * blocks.head_stride + tile.block_start;
        add_block(scores, first + tile.first_query * keys + key, keys, 1);
      });
    }
    if (const TermGradient& table = problem_.grad_relative_bias) {
      sum_scores(table, false, [&](const AttentionTile& tile, int32_t key, const Scores& scores) {
        add_diagonals(tile, key, scores, table.data + tile.first_head * table.head_stride);
      });
    }
    if (problem_.grad_sinks) {
      parallel_for(context_, forward_.heads,
                   [&](int64_t head, int thread) { differentiate_sink(head, plan_.scratch[thread]); });
    }
  }

 private:
  // Calls body(batch, index, scratch) for count(sequence) items of each sequence.
  template <class Count, class Body>
  void for_each_item(const Count& count, const Body& body) {
    int64_t items = 0;
    for (ScheduledSequence& entry : sequences_) {
      entry.first_tile = items;
      items += count(entry.sequence);
    }
    parallel_for(context_, items, [&](int64_t index, int thread) {
      const auto entry = std::ranges::upper_bound(sequences_, index, {}, &ScheduledSequence::first_tile) - 1;
      body(entry - sequences_.begin(), index - entry->first_tile, plan_.scratch[thread]);
    });
  }

  bool is_split(const Sequence& sequence) const {
    return sequence.keys > kRangeKeys && cost_of(sequence) > greatest_whole_cost_;
  }

  static int64_t query_tiles(const Sequence& sequence) { return ceil_div<int64_t>(sequence.queries, kTileQueries); }

  int64_t items_per_key_head(const Sequence& sequence) const {
    if (!is_split(sequence)) return 1;
    return ceil_div(sequence.keys, kRangeKeys) + query_tiles(sequence) * forward_.group_size();
  }

  AttentionTile tile_at(int64_t batch, int64_t head, int64_t number) const {
    const ScheduledSequence& entry = sequences_[batch];
    return {.sequence = entry.sequence,
            .batch = batch,
            .block_start = entry.block_start,
            .first_query = static_cast<int32_t>(number * kTileQueries),
            .queries = static_cast<int32_t>(std::min(entry.sequence.queries - number * kTileQueries, kTileQueries)),
            .first_head = static_cast<int32_t>(head),
            .heads = 1};
  }

  BackwardTile open(const AttentionTile& tile, float* scratch,
                    BackwardTile::Statistics statistics = BackwardTile::kReuse) const {
    if (forward_.hstu) return {problem_, tile, scratch, nullptr, statistics};
    const AttentionSide& side = forward_.query_side;
    const int64_t row = (side.is_packed ? tile.sequence.first_query : tile.batch * side.rows) + tile.first_query;
    return {problem_, tile, scratch, plan_.recomputed + tile.first_head * rows_of(forward_, side) + row, statistics};
  }

  void run_item(int64_t batch, int64_t index, float* scratch) const {
    const Sequence& sequence = sequences_[batch].sequence;
    const int64_t kv_head = index / items_per_key_head(sequence);
    index %= items_per_key_head(sequence);
    if (!is_split(sequence)) return run_keys(batch, kv_head, 0, sequence.keys, scratch);
    const int32_t ranges = ceil_div(sequence.keys, kRangeKeys);
    if (index < ranges) {
      const int32_t first = static_cast<int32_t>(index) * kRangeKeys;
      return run_keys(batch, kv_head, first, std::min(first + kRangeKeys, sequence.keys), scratch);
    }
    const int64_t tiles = query_tiles(sequence);
    const int64_t head = kv_head * forward_.group_size() + (index - ranges) / tiles;
    BackwardTile tile = open(tile_at(batch, head, tiles - 1 - (index - ranges) % tiles), scratch);
    tile.for_each_block(0, sequence.keys, false,
                        [&](int32_t, const Scores& block) { tile.add_query_gradients(block); });
    tile.store_query_gradients();
  }

  // Calls body(number) for each tile of queries that sees a key in [first, end), or for all if those are all the keys.
  template <class Body>
  void for_each_query_tile(int64_t batch, int32_t first, int32_t end, const Body& body) const {
    const Sequence& sequence = sequences_[batch].sequence;
    int64_t number = 0;
    if (end - first == sequence.keys) {
      while (number < query_tiles(sequence)) body(number++);
      return;
    }
    const int64_t diagonal = forward_.diagonal(sequence.queries, sequence.keys);
    for (const PositionRange range : queries_of_keys(forward_, batch, sequence, first, end)) {
      if (range.is_empty()) continue;
      const int64_t stop = std::min<int64_t>(range.end - diagonal, sequence.queries);
      for (number = std::max(number, (range.begin - diagonal) / kTileQueries); number * kTileQueries < stop;) {
        body(number++);
      }
    }
  }

  // Writes grad_k and grad_v of keys [first, end). If those are all, it writes grad_q too.
  void run_keys(int64_t batch, int64_t kv_head, int32_t first, int32_t end, float* scratch) const {
    const Sequence& sequence = sequences_[batch].sequence;
    const int32_t keys = end - first;
    const Matrix grad_k = head_matrix(problem_.grad_k, forward_.dtype, batch, sequence.first_key + first, kv_head);
    const Matrix grad_v = head_matrix(problem_.grad_v, forward_.dtype, batch, sequence.first_key + first, kv_head);
    const bool is_direct = forward_.dtype == DType::kFloat32 && keys > kRangeKeys;
    float* sums = scratch + BackwardTile::scratch_floats(forward_);
    if (keys > kRangeKeys && !is_direct) {
      const int64_t row = forward_.key_side.is_packed ? sequence.first_key : batch * forward_.key_side.rows;
      sums = plan_.key_sums + (kv_head * rows_of(forward_, forward_.key_side) + row) * sum_width(forward_);
    }
    const Matrix k_sums = is_direct ? grad_k : Matrix(sums, forward_.head_dim);
    const Matrix v_sums = is_direct ? grad_v : Matrix(sums + int64_t{keys} * forward_.head_dim, forward_.value_dim);
    fill_zeros(k_sums, keys, forward_.head_dim);
    fill_zeros(v_sums, keys, forward_.value_dim);
    const bool owns_queries = keys == sequence.keys;
    for (int64_t head = kv_head * forward_.group_size(); head < (kv_head + 1) * forward_.group_size(); ++head) {
      for_each_query_tile(batch, first, end, [&](int64_t number) {
        BackwardTile tile =
            open(tile_at(batch, head, number), scratch, owns_queries ? BackwardTile::kRecompute : BackwardTile::kReuse);
        tile.for_each_block(first, end, false, [&](int32_t key, const Scores& block) {
          tile.add_key_gradients(block, k_sums.from(key - first), v_sums.from(key - first));
          if (owns_queries) tile.add_query_gradients(block);
        });
        if (owns_queries) tile.store_query_gradients();
      });
    }
    if (is_direct) return;
    store_floats(k_sums.as<float>(), k_sums.row_stride, keys, forward_.head_dim, grad_k);
    store_floats(v_sums.as<float>(), v_sums.row_stride, keys, forward_.value_dim, grad_v);
  }

  // Clears a term's gradient, and calls add(tile, key, scores) with the gradient of every block of scores.
  template <class Add>
  void sum_scores(const TermGradient& term, bool is_per_sequence, const Add& add) const {
    std::fill_n(term.data, term.elements, 0.0F);
    const int64_t heads = term.head_stride != 0 ? forward_.heads : 1;
    parallel_for(context_, (is_per_sequence ? forward_.batch : 1) * heads, [&](int64_t item, int thread) {
      const Range batches = owned(is_per_sequence, item / heads, forward_.batch);
      const Range own_heads = owned(term.head_stride != 0, item % heads, forward_.heads);
      for (int64_t batch = batches.first; batch < batches.end; ++batch) {
        const int64_t tiles = query_tiles(sequences_[batch].sequence);
        for (int64_t index = own_heads.first * tiles; index < own_heads.end * tiles; ++index) {
          const AttentionTile at = tile_at(batch, index / tiles, index % tiles);
          open(at, plan_.scratch[thread])
              .for_each_block(0, at.sequence.keys, true,
                              [&](int32_t key, const Scores& block) { add(at, key, block); });
        }
      }
    });
  }

  static void add_block(const Scores& scores, float* sums, int64_t query_stride, int64_t key_stride) {
    for (int64_t i = 0; i < scores.queries; ++i) {
      for (int64_t j = 0; j < scores.keys; ++j) {
        sums[i * query_stride + j * key_stride] += scores.data[j * kScoreStride + i];
      }
    }
  }

  template <class Sum>
  void add_diagonals(const AttentionTile& tile, int32_t key, const Scores& scores, Sum* table) const {
    // The distance j - p of the block's first score.
    const int64_t corner = key - tile.first_query - forward_.diagonal(tile.sequence.queries, tile.sequence.keys);
    float line[kTileKeys + kTileQueries] = {};  // From the greatest distance down.
    for (int64_t j = 0; j < scores.keys; ++j) {
      for (int64_t i = 0; i < scores.queries; ++i) line[scores.keys - 1 - j + i] += scores.data[j * kScoreStride + i];
    }
    const int64_t radius = forward_.relative_radius;
    const auto entry = [&](int64_t i) { return radius + std::clamp(corner + scores.keys - 1 - i, -radius, radius); };
    const int64_t count = scores.keys + scores.queries - 1;
    double sum = 0;
    for (int64_t i = 0; i < count; ++i) {
      sum += line[i];
      if (i + 1 < count && entry(i + 1) == entry(i)) continue;
      table[entry(i)] += static_cast<Sum>(sum);
      sum = 0;
    }
  }

  void differentiate_hstu_tables() const {
    const TermGradient &positions = problem_.grad_relative_bias, &times = problem_.grad_time_bias;
    const int64_t elements = hstu_table_elements(problem_);
    if (elements == 0) return;
    parallel_for(context_, kTableParts, [&](int64_t part, int thread) {
      double* sums = plan_.table_sums + part * elements;
      std::fill_n(sums, elements, 0.0);
      int64_t index = part;
      for (int64_t batch = 0; batch < forward_.batch; ++batch) {
        const int64_t tiles = query_tiles(sequences_[batch].sequence) * forward_.heads;
        for (; index < tiles; index += kTableParts) {
          add_to_hstu_tables(tile_at(batch, index % forward_.heads, index / forward_.heads), sums,
                             plan_.scratch[thread]);
        }
        index -= tiles;
      }
    });
    for (int64_t i = 0; i < elements; ++i) {
      double sum = 0;
      for (int64_t part = 0; part < kTableParts; ++part) sum += plan_.table_sums[part * elements + i];
      (i < positions.elements ? positions.data[i] : times.data[i - positions.elements]) = static_cast<float>(sum);
    }
  }

  void add_to_hstu_tables(const AttentionTile& tile, double* sums, float* scratch) const {
    const TermGradient &positions = problem_.grad_relative_bias, &times = problem_.grad_time_bias;
    double* buckets = sums + positions.elements + tile.first_head * times.head_stride;
    open(tile, scratch).for_each_block(0, tile.sequence.keys, true, [&](int32_t key, const Scores& block) {
      if (positions) add_diagonals(tile, key, block, sums + tile.first_head * positions.head_stride);
      if (!times) return;
      for_each_time_bucket(forward_.hstu, tile, key, block.keys,
                           [&](int64_t at, int32_t bucket) { buckets[bucket] += block.data[at]; });
    });
  }

  void differentiate_sink(int64_t head, float* scratch) const {
    const double sink = element_of(forward_.sinks, 0, head);
    double sum = 0;
    for (int64_t batch = 0; batch < forward_.batch; ++batch) {
      for (int64_t number = 0; number < query_tiles(sequences_[batch].sequence); ++number) {
        const AttentionTile at = tile_at(batch, head, number);
        const SavedSoftmax rows = open(at, scratch).softmax();
        for (int32_t i = 0; i < at.queries; ++i) sum -= std::exp(sink - rows.shift[i] - rows.lse[i]) * rows.delta[i];
      }
    }
    problem_.grad_sinks.data[head] = static_cast<float>(sum);
  }

  const Context& context_;
  const AttentionBackwardProblem& problem_;
  const AttentionProblem& forward_;
  const AttentionBackwardPlan& plan_;
  std::span<ScheduledSequence> sequences_;
  double greatest_whole_cost_ = 0;
};

}  // namespace

AttentionBackwardPlan plan_attention_backward(const Context& context, const AttentionBackwardProblem& problem,
                                              Arena& arena) {
  const AttentionProblem& forward = problem.forward;
  const int64_t range_sums = std::min<int64_t>(kRangeKeys, forward.key_side.rows) * sum_width(forward);
  const bool needs_sums = forward.dtype != DType::kFloat32 && forward.key_side.rows > kRangeKeys;
  return {
      arena.take<ScheduledSequence>(forward.batch),
      {context, BackwardTile::scratch_floats(forward) + range_sums, arena},
      arena.take<float>(needs_sums ? rows_of(forward, forward.key_side) * forward.kv_heads * sum_width(forward) : 0),
      arena.take<RecomputedRow>(forward.hstu ? 0 : rows_of(forward, forward.query_side) * forward.heads),
      arena.take<double>(kTableParts * hstu_table_elements(problem))};
}

void attention_backward(const Launch& launch, const AttentionBackwardProblem& problem,
                        const AttentionBackwardPlan& plan) {
  read_sequences(launch, problem.forward, plan.sequences);
  BackwardRun run(launch.context, problem, plan);
  run.zero_padding();
  run.differentiate_rows();
  run.differentiate_terms();
}

}  // namespace serrate::cpu
