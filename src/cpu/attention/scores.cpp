// Terms that depend only on a key's distance (window, ALiBi, relative bias) are constant along a tile's diagonals.
// One line of them, read with a row stride of -1, is the whole matrix.
#include "cpu/attention/scores.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/simd/half.hpp"

namespace serrate::cpu {
namespace {

void add_distance_terms(const AttentionProblem& problem, const AttentionTile& tile, int32_t head, int32_t key,
                        const Scores& scores, float* line) {
  // A distance is j - p. Entry i of the line is for `greatest - i`.
  const int64_t first_position = tile.first_query + problem.diagonal(tile.sequence.queries, tile.sequence.keys);
  const int64_t greatest = key + scores.keys - 1 - first_position;
  const int64_t count = scores.keys + scores.queries - 1;
  const int64_t first_visible = std::max<int64_t>(greatest - problem.window_right, 0);
  const int64_t end_visible = std::min(greatest + problem.window_left + 1, count);
  if (first_visible == 0 && end_visible == count && !problem.alibi_slopes && !problem.relative_bias) return;

  const float slope = problem.alibi_slopes ? element_of(problem.alibi_slopes, tile.batch, head) : 0;
  const int64_t radius = problem.relative_radius;
  std::fill_n(line, count + kMaxLanes, -std::numeric_limits<float>::infinity());
  for (int64_t i = first_visible; i < end_visible; ++i) {
    line[i] = -slope * static_cast<float>(std::abs(greatest - i));
    if (problem.relative_bias) {
      line[i] += element_of(problem.relative_bias, 0, head, radius + std::clamp(greatest - i, -radius, radius));
    }
  }
  add_to_scores(scores, {line + scores.keys - 1, -1}, /*is_mask=*/false);
}

template <class T>
void add_disentangled_terms(const AttentionProblem& problem, const AttentionTile& tile, int32_t head, int32_t key,
                            const Scores& scores) {
  const DisentangledTerms& terms = problem.disentangled;
  const int32_t first_position = tile.first_query + problem.diagonal(tile.sequence.queries, tile.sequence.keys);
  for (const bool is_by_key : {false, true}) {
    const HeadRows& term = is_by_key ? terms.by_key : terms.by_query;
    if (term.data == nullptr) continue;
    const int64_t first_row = is_by_key ? tile.sequence.first_key + key : tile.sequence.first_query + tile.first_query;
    const T* start = static_cast<const T*>(term.data) + term.offset(tile.batch, first_row, head);
    for (int32_t j = 0; j < scores.keys; ++j) {
      for (int32_t i = 0; i < scores.queries; ++i) {
        const int32_t column = terms.columns[terms.entry(is_by_key, key + j - first_position - i)];
        scores.data[j * kScoreStride + i] += static_cast<float>(start[(is_by_key ? j : i) * term.row_stride + column]);
      }
    }
  }
}

void add_time_bias(const HstuTerms& hstu, const AttentionTile& tile, int32_t head, int32_t key, const Scores& scores) {
  const ScoreTerm& bias = hstu.time_bias;
  float table[round_up<int64_t>(kTimeBuckets, kMaxLanes)];
  pack_floats(Matrix(bias.data, bias.dtype, 0, bias.column_stride).shifted(head * bias.head_stride), 1,
              hstu.last_bucket + 1, table, std::ssize(table));
  for_each_time_bucket(hstu, tile, key, scores.keys,
                       [&](int64_t at, int32_t bucket) { scores.data[at] += table[bucket]; });
}

}  // namespace

std::array<PositionRange, 2> keys_of_tile(const AttentionProblem& problem, const AttentionTile& tile) {
  const int32_t first = tile.first_query + problem.diagonal(tile.sequence.queries, tile.sequence.keys);
  if (!problem.hstu) {
    return {{{problem.first_visible(first), problem.end_visible(first + tile.queries - 1, tile.sequence.keys)}}};
  }
  const auto [history, targets] =
      problem.hstu.mask(tile.batch, tile.sequence.keys).keys_of_some(first, first + tile.queries);
  if (!targets.is_empty() && history.end == targets.begin)
    return {{{history.begin, targets.end}}};  // Fewer blocks are partial.
  return {history, targets};
}

std::array<PositionRange, 3> queries_of_keys(const AttentionProblem& problem, int64_t batch, const Sequence& sequence,
                                             int32_t first, int32_t end) {
  if (!problem.hstu) return {{{first - problem.window_right, end + problem.window_left}}};
  const HstuQueries queries = problem.hstu.mask(batch, sequence.keys).queries_of_some(first, end);
  return {queries.contextual, queries.near, queries.lifted};
}

void set_seen_keys(const AttentionProblem& problem, const AttentionTile& tile, SeenKeys& seen) {
  const HstuMask mask = problem.hstu.mask(tile.batch, tile.sequence.keys);
  const int32_t first = tile.first_query + problem.diagonal(tile.sequence.queries, tile.sequence.keys);
  seen = {};
  for (int32_t i = 0; i < tile.queries; ++i) {
    const HstuKeys keys = mask.keys_of(first + i);
    for (int32_t column = i; column < tile.heads * tile.queries; column += tile.queries) {
      seen.history_begin[column] = keys.history.begin;
      seen.history_end[column] = keys.history.end;
      seen.targets_begin[column] = keys.targets.begin;
      seen.targets_end[column] = keys.targets.end;
    }
  }
}

float element_of(const ScoreTerm& term, int64_t batch, int64_t head, int64_t column) {
  const int64_t index = batch * term.batch_stride + head * term.head_stride + column * term.column_stride;
  if (term.dtype == DType::kFloat16) return static_cast<float>(static_cast<const Half*>(term.data)[index]);
  if (term.dtype == DType::kBFloat16) return static_cast<float>(static_cast<const BFloat16*>(term.data)[index]);
  return static_cast<const float*>(term.data)[index];
}

void add_score_terms(const AttentionProblem& problem, const AttentionTile& tile, int32_t head, int32_t key,
                     const Scores& scores, float* staging) {
  const auto add_bias = [&](const ScoreTerm& bias, int64_t start, int64_t row_stride) {
    const Matrix rows = Matrix(bias.data, bias.dtype, row_stride, bias.column_stride)
                            .shifted(tile.batch * bias.batch_stride + head * bias.head_stride)
                            .from(tile.first_query, start + key);
    pack_floats(rows.transposed(), scores.keys, scores.queries, staging, kScoreStride);
    add_to_scores(scores, {staging, kScoreStride}, bias.dtype == DType::kBool);
  };
  if (problem.disentangled) {
    if (problem.dtype == DType::kFloat32) add_disentangled_terms<float>(problem, tile, head, key, scores);
    if (problem.dtype == DType::kFloat16) add_disentangled_terms<Half>(problem, tile, head, key, scores);
    if (problem.dtype == DType::kBFloat16) add_disentangled_terms<BFloat16>(problem, tile, head, key, scores);
  }
  if (const ScoreTerm& bias = problem.bias) add_bias(bias, 0, bias.row_stride);
  if (const ScoreTerm& blocks = problem.block_bias) {
    add_bias(blocks, tile.block_start, tile.sequence.keys * blocks.column_stride);
  }
  if (problem.hstu.time_bias) add_time_bias(problem.hstu, tile, head, key, scores);
  add_distance_terms(problem, tile, head, key, scores, staging);
}

}  // namespace serrate::cpu
