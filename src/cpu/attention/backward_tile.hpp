// The backward pass of a few queries of one head, against one block of keys after another.
#pragma once

#include <utility>

#include "core/problems/attention_backward.hpp"
#include "cpu/attention/scores.hpp"

namespace serrate::cpu {

// A row's entries of SavedSoftmax, if its lse is coarse.
struct RecomputedRow {
  float shift, lse, delta;
};

class BackwardTile {
 public:
  // Whether a tile recomputes the statistics of its coarse rows, or reads what an earlier one found.
  enum Statistics { kRecompute, kReuse };

  static int64_t scratch_floats(const AttentionProblem& problem) { return Layout(problem).end; }

  // `tile` has one head. Loads its rows of grad_out. For a softmax it sums their products with those of `out`, and
  // `recomputed` has an entry for each of its queries.
  BackwardTile(const AttentionBackwardProblem& problem, const AttentionTile& tile, float* scratch,
               RecomputedRow* recomputed, Statistics statistics);

  const SavedSoftmax& softmax() const { return softmax_; }

  // Calls body(key, scores) for each block of the keys in [first, end) that some query sees. `scores` are the
  // gradients of the whole scores if `of_terms`, else those of the dot products. For HSTU the two are the same.
  template <class Body>
  void for_each_block(int32_t first, int32_t end, bool of_terms, const Body& body) {
    for_seen_keys(first, end, [&](int32_t key, int32_t keys) { body(key, differentiate(key, keys, of_terms)); });
  }

  // These two take the block that for_each_block() has just given. The sums are float32 rows, from its first key on.
  void add_key_gradients(const Scores& gradients, const Matrix& k_sums, const Matrix& v_sums) const;
  void add_query_gradients(const Scores& gradients);
  void store_query_gradients() const;

 private:
  // Where the parts of the scratch start, in floats.
  struct Layout {
    explicit Layout(const AttentionProblem& problem);

    int64_t key_stride, value_stride;
    int64_t weights = 0;
    int64_t gradients, capped, staging, q_columns, grad_out_columns, q, grad_out, grad_q, k, v, end;
  };

  // Calls body(key, count) for each such block.
  template <class Body>
  void for_seen_keys(int32_t first, int32_t end, const Body& body) const {
    bool has_queries = false;
    for (const PositionRange range : keys_of_tile(problem_.forward, tile_)) {
      const int32_t stop = lesser(end, range.end);
      for (int32_t key = greater(first, range.begin); key < stop; key += kTileKeys) {
        if (!std::exchange(has_queries, true)) load_queries();
        body(key, lesser(stop - key, kTileKeys));
      }
    }
  }

  void load_statistics(RecomputedRow* recomputed, Statistics statistics);
  float row_value(const HeadRows& rows, int64_t query) const;
  Matrix query_rows(const HeadRows& rows, DType dtype) const;
  Matrix key_rows(const HeadRows& rows, int32_t key) const;
  void load_queries() const;
  // Returns a block's whole scores, and points `step` to the gradients of its weights and to what else they need.
  Scores score(int32_t key, int32_t keys, bool passes_cap, SoftmaxBackward& step) const;
  void recompute_statistics(RecomputedRow* rows) const;
  Scores differentiate(int32_t key, int32_t keys, bool of_terms) const;

  SavedSoftmax softmax_{};
  SeenKeys seen_;
  const AttentionBackwardProblem& problem_;
  AttentionTile tile_;
  Layout layout_;
  float* scratch_;
  bool has_query_sums_ = false;
};

}  // namespace serrate::cpu
