// Dropout on a tile of attention's weights.
#pragma once

#include "core/math/dropout.hpp"
#include "cpu/attention/online_softmax.hpp"

namespace serrate::cpu {

// Where a tile of scores starts. The query and the key count within the sequence.
struct ScorePlace {
  int64_t sequence = 0;
  int32_t head = 0;
  int32_t query = 0;
  int32_t key = 0;
};

// Sets what dropout multiplies each weight by: 0 or its scale.
void dropout_factors(const Scores& factors, const Dropout& dropout, const ScorePlace& place);

// `factors` is laid out like the scores.
void multiply_scores(const Scores& scores, const float* factors);

}  // namespace serrate::cpu
