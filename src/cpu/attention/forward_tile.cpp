// Scores  are computed transposed, as K Q^T. The keys are then read where they lie, only the queries are transposed
//         (once for all keys), and the softmax runs down columns, one query to a lane.
// Columns hold the queries of the tile's first head, then those of the next, so that few queries still fill vectors.
#include "cpu/attention/forward_tile.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/attention/scores.hpp"

namespace serrate::cpu {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();

// Where the parts of the scratch start, in floats.
struct ScratchLayout {
  explicit ScratchLayout(const AttentionProblem& problem)
      : key_stride(round_up<int64_t>(problem.head_dim, kMaxLanes)),
        value_stride(round_up<int64_t>(problem.value_dim, kMaxLanes)),
        values(scores + kTileKeys * kScoreStride),
        queries(values + kTileKeys * value_stride),
        sums(queries + problem.head_dim * kScoreStride),
        staging(sums + kTileQueries * value_stride),
        end(staging + kTileKeys * std::max<int64_t>(key_stride, kScoreStride)) {}

  int64_t key_stride;
  int64_t value_stride;
  int64_t scores = 0;
  int64_t values;
  int64_t queries;
  int64_t sums;
  int64_t staging;  // Converted keys, and then each of the terms.
  int64_t end;
};

void scale_rows(const Matrix& floats, int64_t rows, int64_t columns, float scale) {
  if (scale == 1) return;
  for (int64_t row = 0; row < rows; ++row) {
    float* const values = floats.from(row).as<float>();
    for (int64_t i = 0; i < columns; ++i) values[i] *= scale;
  }
}

class TileRun {
 public:
  TileRun(const AttentionProblem& problem, const AttentionTile& tile, float* scratch)
      : problem_(problem),
        tile_(tile),
        layout_(problem),
        scratch_(scratch),
        columns_(int64_t{tile.heads} * tile.queries) {}

  void run() {
    const std::array<PositionRange, 2> ranges = keys_of_tile(problem_, tile_);
    const int32_t last_end = ranges[ranges[1].is_empty() ? 0 : 1].end;
    bool saw_keys = false;
    start();
    fetch_next_queries(problem_.q, problem_.head_dim);
    for (const auto [first, end] : ranges) {
      for (int32_t key = first; key < end; key += kTileKeys) {
        const Scores scores{scratch_ + layout_.scores, std::min(end - key, kTileKeys), columns_};
        score(key, scores);
        fetch_next_keys(problem_.k, problem_.head_dim);
        weigh(key, scores);
        fetch_next_keys(problem_.v, problem_.value_dim);
        add_values(key, scores, !saw_keys, key + scores.keys == last_end);
        saw_keys = true;
      }
    }
    fetch_next_queries(problem_.out, problem_.value_dim);
    for (int32_t head = 0; head < tile_.heads; ++head) finish(head, saw_keys);
  }

 private:
  // `head` counts from the tile's first, here and below.
  Matrix query_rows(const HeadRows& rows, DType dtype, int32_t head) const {
    return head_matrix(rows, dtype, tile_.batch, tile_.sequence.first_query + tile_.first_query,
                       tile_.first_head + head);
  }

  Matrix key_rows(const HeadRows& rows, int32_t key, int32_t head = 0) const {
    return head_matrix(rows, problem_.dtype, tile_.batch, tile_.sequence.first_key + key,
                       (tile_.first_head + head) / problem_.group_size());
  }

  // Packs `count` keys or values as floats, a page at a time.
  void pack_keys(const HeadRows& rows, const HeadScales& scales, int32_t key, int64_t count, int32_t dim,
                 const Matrix& to) const {
    const PageTable& pages = problem_.cache.pages;
    const int32_t kv_head = tile_.first_head / problem_.group_size();
    const auto rows_at = [&](const CachePlace& place) {
      return head_matrix(rows, problem_.key_dtype(), place.entry, tile_.sequence.first_key + place.row, kv_head);
    };
    for (int64_t done = 0, run = 0; done < count; done += run) {
      const CachePlace place = pages.place(tile_.batch, key + static_cast<int32_t>(done));
      run = pages ? std::min<int64_t>(count - done, pages.page_size - place.row) : count;
      if (done + run < count) {
        prefetch_rows(rows_at(pages.place(tile_.batch, key + static_cast<int32_t>(done + run))),
                      std::min<int64_t>(count - done - run, pages.page_size), dim);
      }
      pack_floats(rows_at(place), run, dim, to.from(done).as<float>(), to.row_stride);
    }
    scale_rows(to, count, dim, scales[kv_head]);
  }

  // A short sequence's tile is over before the processor has learnt its strides. So between its steps it fetches the
  // rows of the next head, which is most often this thread's next tile.
  bool fetches_ahead() const {
    return !problem_.cache && tile_.sequence.queries <= kTileQueries && tile_.sequence.keys <= kTileKeys &&
           tile_.first_head + tile_.heads < problem_.heads;
  }

  void fetch_next_queries(const HeadRows& rows, int32_t dim) const {
    if (fetches_ahead()) prefetch_rows(query_rows(rows, problem_.dtype, tile_.heads), tile_.queries, dim);
  }

  void fetch_next_keys(const HeadRows& rows, int32_t dim) const {
    if (fetches_ahead()) prefetch_rows(key_rows(rows, 0, tile_.heads), tile_.sequence.keys, dim);
  }

  int64_t first_column(int32_t head) const { return int64_t{head} * tile_.queries; }
  bool writes_out_directly() const { return problem_.dtype == DType::kFloat32 && tile_.heads == 1; }

  // A sink is a first key, whose value is zero. Without one, the first step rescales its weight of 1 to 0.
  void start() {
    std::ranges::fill(state_.max, kHidden);
    std::ranges::fill(state_.sum, 1.0F);
    if (problem_.hstu) set_seen_keys(problem_, tile_, seen_);
    for (int32_t head = 0; head < tile_.heads; ++head) {
      const Matrix queries(scratch_ + layout_.queries + first_column(head), kScoreStride);
      pack_floats(query_rows(problem_.q, problem_.query_dtype(), head).transposed(), problem_.head_dim, tile_.queries,
                  queries.as<float>(), kScoreStride);
      scale_rows(queries, problem_.head_dim, tile_.queries, problem_.cache.q_scales[tile_.first_head + head]);
      if (problem_.sinks) {
        std::fill_n(state_.max + first_column(head), tile_.queries,
                    element_of(problem_.sinks, 0, tile_.first_head + head));
      }
    }
  }

  void score(int32_t key, const Scores& scores) const {
    // For few queries the keys come from memory, and packing has more of them on their way at once.
    const bool reads_in_place = problem_.dtype == DType::kFloat32 && !problem_.cache && tile_.queries > 1;
    const Matrix keys =
        reads_in_place ? key_rows(problem_.k, key) : Matrix(scratch_ + layout_.staging, layout_.key_stride);
    if (!reads_in_place) pack_keys(problem_.k, problem_.cache.k_scales, key, scores.keys, problem_.head_dim, keys);
    multiply_tile_for(problem_.dtype, {.rows = scores.keys,
                                       .columns = whole_vectors(columns_),
                                       .depth = problem_.head_dim,
                                       .left = keys,
                                       .right = {scratch_ + layout_.queries, kScoreStride},
                                       .out = {scores.data, kScoreStride},
                                       .scale = product_scale(problem_)});
    if (problem_.softcap > 0) cap_scores(scores, problem_.softcap);
    for (int32_t head = 0; head < tile_.heads; ++head) {
      const Scores own{scores.data + first_column(head), scores.keys, tile_.queries};
      add_score_terms(problem_, tile_, tile_.first_head + head, key, own, scratch_ + layout_.staging);
    }
  }

  void weigh(int32_t key, const Scores& scores) {
    if (problem_.hstu) return silu_step(scores, seen_, {.first_key = key, .alpha = problem_.scale});
    softmax_step(scores, state_);
    if (problem_.dropout) drop(key, scores);
  }

  void drop(int32_t key, const Scores& weights) const {
    float* factors = scratch_ + layout_.staging;
    for (int32_t head = 0; head < tile_.heads; ++head) {
      dropout_factors({factors + first_column(head), weights.keys, tile_.queries}, problem_.dropout,
                      {tile_.batch, tile_.first_head + head, tile_.first_query, key});
    }
    multiply_scores(weights, factors);
  }

  void add_values(int32_t key, const Scores& weights, bool is_first, bool is_last) const {
    const Matrix values(scratch_ + layout_.values, layout_.value_stride);
    const Matrix sums(scratch_ + layout_.sums, layout_.value_stride);
    pack_keys(problem_.v, problem_.cache.v_scales, key, weights.keys, problem_.value_dim, values);
    multiply_tile_for(problem_.dtype,
                      {.rows = columns_,
                       .columns = problem_.value_dim,
                       .depth = weights.keys,
                       .left = Matrix(weights.data, kScoreStride).transposed(),
                       .right = values,
                       .out = is_last && writes_out_directly() ? query_rows(problem_.out, problem_.dtype, 0) : sums,
                       .carried = is_first ? Matrix() : sums,
                       .carried_scales = problem_.hstu ? nullptr : state_.rescale,
                       .scale = is_last && problem_.hstu ? problem_.hstu.out_scale : 1,
                       .row_scales = is_last && !problem_.hstu ? state_.inverse : nullptr});
  }

  void finish(int32_t head, bool saw_keys) const {
    const Matrix out = query_rows(problem_.out, problem_.dtype, head);
    const int64_t first = first_column(head);
    if (!saw_keys) {
      fill_zeros(out, tile_.queries, problem_.value_dim);
    } else if (!writes_out_directly()) {
      store_floats(scratch_ + layout_.sums + first * layout_.value_stride, layout_.value_stride, tile_.queries,
                   problem_.value_dim, out);
    }
    if (problem_.lse.data == nullptr) return;
    const Matrix lse = query_rows(problem_.lse, DType::kFloat32, head);
    for (int64_t i = 0; i < tile_.queries; ++i) {
      lse.as<float>()[i * lse.row_stride] = state_.max[first + i] + std::log(state_.sum[first + i]);
    }
  }

  SoftmaxState state_;
  SeenKeys seen_;
  const AttentionProblem& problem_;
  const AttentionTile& tile_;
  ScratchLayout layout_;
  float* scratch_;
  int64_t columns_;
};

}  // namespace

int64_t attention_scratch_floats(const AttentionProblem& problem) { return ScratchLayout(problem).end; }

void attend(const AttentionProblem& problem, const AttentionTile& tile, float* scratch) {
  TileRun(problem, tile, scratch).run();
}

}  // namespace serrate::cpu
