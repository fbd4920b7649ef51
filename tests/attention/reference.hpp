// Attention as its header defines it, a row at a time. It shares no code with the library.
#pragma once

#include <functional>

#include "attention/inputs.hpp"

namespace attention_tests {

struct Reference {
  explicit Reference(const Inputs& inputs);

  Array out, lse;  // In float64.
  // The result of a plain implementation in q's type, which the promised accuracy is measured against.
  Array plain_out;
  // The most that rounding can move each element, given float32 sums and weights of q's type. The promised accuracy
  // bounds the largest error of a call; these also catch a small mistake in a long sequence, whose results are small.
  Array out_slack, lse_slack;
};

// One query of one head, which sees keys [first, end). The arrays are indexed by key.
struct ScoreRow {
  int64_t query, position, first, end;
  const double* scores;
  const float* plain_scores;
  const double* slacks;       // The most that rounding can move each score.
  const double* capped;       // With a cap: the scores before any term is added.
  const float* plain_capped;  // The same in float32, which is how every kernel holds them.
  const double* cap_slacks;   // The most that rounding can move those.
  const double* dropout;      // What each weight is multiplied by.
};

void for_each_row(const Inputs& inputs, int64_t sequence, int64_t head,
                  const std::function<void(const ScoreRow&)>& visit);

// Where a term holds the element at coordinates that count from its last axis, and that it may broadcast over.
int64_t term_index(const Array& term, std::initializer_list<int64_t> place);

}  // namespace attention_tests
