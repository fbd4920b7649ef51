// Scores are transposed, as in the forward pass: a key is a row, and a query a column.
#include "cpu/attention/backward_tile.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace serrate::cpu {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

}  // namespace

BackwardTile::Layout::Layout(const AttentionProblem& problem)
    : key_stride(round_up<int64_t>(problem.head_dim, kMaxLanes)),
      value_stride(round_up<int64_t>(problem.value_dim, kMaxLanes)),
      gradients(weights + kTileKeys * kScoreStride),
      capped(gradients + kTileKeys * kScoreStride),
      staging(capped + kTileKeys * kScoreStride),
      q_columns(staging + kTileKeys * kScoreStride),
      grad_out_columns(q_columns + problem.head_dim * kScoreStride),
      q(grad_out_columns + problem.value_dim * kScoreStride),
      grad_out(q + kTileQueries * key_stride),
      grad_q(grad_out + kTileQueries * value_stride),
      k(grad_q + kTileQueries * key_stride),
      v(k + kTileKeys * key_stride),
      end(v + kTileKeys * value_stride) {}

BackwardTile::BackwardTile(const AttentionBackwardProblem& problem, const AttentionTile& tile, float* scratch,
                           RecomputedRow* recomputed, Statistics statistics)
    : problem_(problem), tile_(tile), layout_(problem.forward), scratch_(scratch) {
  const AttentionProblem& forward = problem.forward;
  const int64_t stride = layout_.value_stride;
  float* grad_out = scratch + layout_.grad_out;
  pack_floats(query_rows(problem.grad_out, forward.dtype), tile.queries, forward.value_dim, grad_out, stride);
  float* columns = scratch + layout_.grad_out_columns;
  pack_floats(Matrix(grad_out, stride).transposed(), forward.value_dim, tile.queries, columns, kScoreStride);
  forward.hstu ? set_seen_keys(forward, tile, seen_) : load_statistics(recomputed, statistics);
}

void BackwardTile::load_statistics(RecomputedRow* recomputed, Statistics statistics) {
  const AttentionProblem& forward = problem_.forward;
  const int64_t stride = layout_.value_stride;
  float* out = scratch_ + layout_.v;
  float* columns = scratch_ + layout_.grad_out_columns;
  pack_floats(query_rows(forward.out, forward.dtype), tile_.queries, forward.value_dim, out, stride);
  // A product's diagonal rounds as the weights' gradients do, so a row with one key gets a gradient of exactly 0.
  constexpr int64_t kBlock = 16;
  float* products = scratch_ + layout_.gradients;
  for (int64_t first = 0; first < tile_.queries; first += kBlock) {
    const int64_t count = lesser<int64_t>(kBlock, tile_.queries - first);
    multiply_tile_for(forward.dtype, {.rows = count,
                                      .columns = whole_vectors(count),
                                      .depth = forward.value_dim,
                                      .left = {out + first * stride, stride},
                                      .right = {columns + first, kScoreStride},
                                      .out = {products, kScoreStride}});
    for (int64_t i = 0; i < count; ++i) softmax_.delta[first + i] = products[i * kScoreStride + i];
  }
  for (int64_t i = 0; i < tile_.queries; ++i) {
    const float lse = row_value(forward.lse, i);
    if (is_coarse(lse, forward.dtype)) {
      if (statistics == kRecompute) recompute_statistics(recomputed);
      statistics = kReuse;
      softmax_.shift[i] = recomputed[i].shift;
      softmax_.lse[i] = recomputed[i].lse;
      softmax_.delta[i] = recomputed[i].delta;
    } else {
      softmax_.lse[i] = lse == -kInfinity ? kInfinity : lse;
      softmax_.delta[i] = lse == -kInfinity ? 0 : softmax_.delta[i] - row_value(problem_.grad_lse, i);
    }
  }
}

// Of lse or its gradient, which may be absent.
float BackwardTile::row_value(const HeadRows& rows, int64_t query) const {
  return rows.data != nullptr ? *query_rows(rows, DType::kFloat32).from(query).as<float>() : 0;
}

Matrix BackwardTile::query_rows(const HeadRows& rows, DType dtype) const {
  return head_matrix(rows, dtype, tile_.batch, tile_.sequence.first_query + tile_.first_query, tile_.first_head);
}

Matrix BackwardTile::key_rows(const HeadRows& rows, int32_t key) const {
  const AttentionProblem& forward = problem_.forward;
  return head_matrix(rows, forward.dtype, tile_.batch, tile_.sequence.first_key + key,
                     tile_.first_head / forward.group_size());
}

void BackwardTile::load_queries() const {
  const AttentionProblem& forward = problem_.forward;
  const Matrix q(scratch_ + layout_.q, layout_.key_stride);
  pack_floats(query_rows(forward.q, forward.dtype), tile_.queries, forward.head_dim, q.as<float>(), q.row_stride);
  pack_floats(q.transposed(), forward.head_dim, tile_.queries, scratch_ + layout_.q_columns, kScoreStride);
}

Scores BackwardTile::score(int32_t key, int32_t keys, bool passes_cap, SoftmaxBackward& step) const {
  const AttentionProblem& forward = problem_.forward;
  const auto multiply = [&](const HeadRows& rows, int32_t dim, const Matrix& packed, int64_t columns, int64_t out,
                            float scale) {
    pack_floats(key_rows(rows, key), keys, dim, packed.as<float>(), packed.row_stride);
    multiply_tile_for(problem_.forward.dtype, {.rows = keys,
                                               .columns = whole_vectors(tile_.queries),
                                               .depth = dim,
                                               .left = packed,
                                               .right = {scratch_ + columns, kScoreStride},
                                               .out = {scratch_ + out, kScoreStride},
                                               .scale = scale});
    return Scores{scratch_ + out, keys, tile_.queries};
  };
  const Scores scores = multiply(forward.k, forward.head_dim, {scratch_ + layout_.k, layout_.key_stride},
                                 layout_.q_columns, layout_.weights, product_scale(forward));
  const Scores gradients = multiply(forward.v, forward.value_dim, {scratch_ + layout_.v, layout_.value_stride},
                                    layout_.grad_out_columns, layout_.gradients, 1);
  step.gradients = gradients.data;
  if (forward.softcap > 0) cap_scores(scores, forward.softcap);
  if (forward.softcap > 0 && passes_cap) {
    std::copy_n(scores.data, keys * kScoreStride, scratch_ + layout_.capped);
    step.capped = scratch_ + layout_.capped;
    step.cap = forward.softcap;
  }
  float* staging = scratch_ + layout_.staging;
  add_score_terms(forward, tile_, tile_.first_head, key, scores, staging);
  if (forward.dropout) {
    dropout_factors({staging, keys, tile_.queries}, forward.dropout,
                    {tile_.batch, tile_.first_head, tile_.first_query, key});
    multiply_scores(gradients, staging);
    step.factors = staging;
  }
  return scores;
}

// The forward pass's online softmax, with the gradients of the weights in place of the values.
void BackwardTile::recompute_statistics(RecomputedRow* rows) const {
  const ScoreTerm& sinks = problem_.forward.sinks;
  SoftmaxState state;
  std::ranges::fill(state.max, sinks ? element_of(sinks, 0, tile_.first_head) : -kInfinity);
  std::ranges::fill(state.sum, 1.0F);
  double dots[kTileQueries] = {};
  for_seen_keys(0, tile_.sequence.keys, [&](int32_t key, int32_t keys) {
    SoftmaxBackward step;
    const Scores weights = score(key, keys, false, step);
    softmax_step(weights, state);
    for (int64_t i = 0; i < weights.queries; ++i) dots[i] *= state.rescale[i];
    for (int64_t at = 0; at < keys * kScoreStride; at += kScoreStride) {
      for (int64_t i = 0; i < weights.queries; ++i) dots[i] += weights.data[at + i] * step.gradients[at + i];
    }
  });
  for (int64_t i = 0; i < tile_.queries; ++i) {
    const float delta = static_cast<float>(dots[i] / state.sum[i]) - row_value(problem_.grad_lse, i);
    rows[i] = state.max[i] == -kInfinity ? RecomputedRow{0, kInfinity, 0}
                                         : RecomputedRow{state.max[i], std::log(state.sum[i]), delta};
  }
}

Scores BackwardTile::differentiate(int32_t key, int32_t keys, bool of_terms) const {
  SoftmaxBackward step{.scale = of_terms ? 1 : problem_.forward.scale};
  const Scores scores = score(key, keys, !of_terms, step);
  if (const HstuTerms& hstu = problem_.forward.hstu) {
    silu_step(scores, seen_, {key, problem_.forward.scale, step.gradients, hstu.out_scale});
  } else {
    softmax_backward_step(scores, softmax_, step);
  }
  return {step.gradients, keys, tile_.queries};
}

void BackwardTile::add_key_gradients(const Scores& gradients, const Matrix& k_sums, const Matrix& v_sums) const {
  const auto add = [&](const float* left, const Matrix& right, int32_t dim, const Matrix& sums) {
    multiply_tile_for(problem_.forward.dtype, {.rows = gradients.keys,
                                               .columns = dim,
                                               .depth = gradients.queries,
                                               .left = {left, kScoreStride},
                                               .right = right,
                                               .out = sums,
                                               .carried = sums});
  };
  const AttentionProblem& forward = problem_.forward;
  add(scratch_ + layout_.weights, {scratch_ + layout_.grad_out, layout_.value_stride}, forward.value_dim, v_sums);
  add(gradients.data, {scratch_ + layout_.q, layout_.key_stride}, forward.head_dim, k_sums);
}

void BackwardTile::add_query_gradients(const Scores& gradients) {
  const Matrix sums(scratch_ + layout_.grad_q, layout_.key_stride);
  multiply_tile_for(problem_.forward.dtype, {.rows = gradients.queries,
                                             .columns = problem_.forward.head_dim,
                                             .depth = gradients.keys,
                                             .left = Matrix(gradients.data, kScoreStride).transposed(),
                                             .right = {scratch_ + layout_.k, layout_.key_stride},
                                             .out = sums,
                                             .carried = has_query_sums_ ? sums : Matrix()});
  has_query_sums_ = true;
}

void BackwardTile::store_query_gradients() const {
  const AttentionProblem& forward = problem_.forward;
  const Matrix grad_q = query_rows(problem_.grad_q, forward.dtype);
  if (!has_query_sums_) return fill_zeros(grad_q, tile_.queries, forward.head_dim);
  store_floats(scratch_ + layout_.grad_q, layout_.key_stride, tile_.queries, forward.head_dim, grad_q);
}

}  // namespace serrate::cpu
