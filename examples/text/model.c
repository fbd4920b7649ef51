#include "model.h"

#include <math.h>

void model_embed(const Text* text, int64_t line, int64_t word, Role role, float numbers[WIDTH]) {
  const uint64_t place = (uint64_t)(word - text->offsets[line]);
  const float step = role == QUERY ? 1.0F / 32 : 1.0F / 128; /* Longer queries keep the softmax from being flat. */
  uint64_t state = text->hashes[word] + (3 * place + role) * 0x9E3779B97F4A7C15U;
  for (int i = 0; i < WIDTH; ++i) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    numbers[i] = step * (float)((int)(state >> 56) - 128);
  }
}

void model_attend(const Text* text, int64_t line, int64_t word, double result[WIDTH]) {
  float query[WIDTH], key[WIDTH], value[WIDTH];
  double totals[HEADS] = {0};
  model_embed(text, line, word, QUERY, query);
  for (int i = 0; i < WIDTH; ++i) result[i] = 0;
  for (int64_t other = text->offsets[line]; other < text->offsets[line + 1]; ++other) {
    model_embed(text, line, other, KEY, key);
    model_embed(text, line, other, VALUE, value);
    for (int head = 0; head < HEADS; ++head) {
      const int first = head * HEAD_DIM;
      double score = 0;
      for (int i = first; i < first + HEAD_DIM; ++i) score += (double)query[i] * key[i];
      const double weight = exp(score / sqrt(HEAD_DIM)); /* The exponent is at most 32, so nothing overflows. */
      totals[head] += weight;
      for (int i = first; i < first + HEAD_DIM; ++i) result[i] += weight * value[i];
    }
  }
  for (int i = 0; i < WIDTH; ++i) result[i] /= totals[i / HEAD_DIM];
}
