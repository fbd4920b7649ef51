#include "attention/reference.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "support/parallel.hpp"
#include "support/philox.hpp"

namespace attention_tests {
namespace {

constexpr double kFloatRoundoff = 0x1p-24;
constexpr double kTf32Roundoff = 0x1p-11;
// An FP8 weight is this times its share of the greatest in its block of keys.
constexpr double kGreatestFloat8Weight = 256;

double term_at(const Array& term, std::initializer_list<int64_t> place) {
  const int64_t index = term_index(term, place);
  if (term.dtype == kBool) return term[index] != 0 ? 0 : -kInfinity;
  return term[index];
}

// One head of one sequence.
class Head {
 public:
  Head(const Inputs& inputs, int64_t sequence, int64_t head)
      : in_(inputs),
        c_(inputs.c),
        b_(sequence),
        h_(head),
        keys_(c_.key_counts()[b_]),
        uses_tf32_(c_.allow_tf32 && c_.dtype == kFloat32),
        scale_(c_.rounded_scale()),
        sink_(in_.sinks ? in_.sinks[h_] : -kInfinity),
        k_by_column_(keys_ * c_.dim),
        v_(keys_ * c_.out_dim()),
        key_norms_(keys_) {
    for (int64_t j = 0; j < keys_; ++j) {
      const int64_t row = (in_.key_side.first_rows[b_] + j) * c_.key_heads() + h_ / (c_.heads / c_.key_heads());
      for (int64_t d = 0; d < c_.dim; ++d) k_by_column_[d * keys_ + j] = static_cast<float>(in_.k[row * c_.dim + d]);
      for (int64_t d = 0; d < c_.out_dim(); ++d) {
        v_[j * c_.out_dim() + d] = static_cast<float>(in_.v[row * c_.out_dim() + d]);
      }
      key_norms_[j] = norm(in_.k, row);
    }
    plain_k_ = as_operands(k_by_column_);
    plain_v_ = as_operands(v_);
  }

  ScoreRow score_row(int64_t i) {
    const int64_t row = in_.query_side.first_rows[b_] + i;
    const int64_t position = c_.top_left ? i : i + keys_ - c_.queries[b_];
    first_ = c_.left_span > 0 && c_.left_span <= position ? position - c_.left_span + 1 : 0;
    end_ = c_.causal ? std::min(keys_, position + 1) : keys_;
    if (c_.right_span > 0 && c_.right_span < end_ - position) end_ = position + c_.right_span;
    take_dots(row * c_.heads + h_);
    for (int64_t j = first_; j < end_; ++j) make_score(i, position, j);
    draw_dropout(i);
    return {i,
            position,
            first_,
            end_,
            scores_.data(),
            plain_scores_.data(),
            score_slacks_.data(),
            capped_.data(),
            plain_capped_.data(),
            cap_slacks_.data(),
            dropout_.data()};
  }

  void compute_row(int64_t i, Reference& result) {
    const int64_t row = in_.query_side.first_rows[b_] + i;
    score_row(i);
    weigh_exactly(row, result);
    weigh_plainly(row, result);
  }

 private:
  double norm(const Array& rows, int64_t row) const {
    double sum = 0;
    for (int64_t d = 0; d < c_.dim; ++d) sum += rows[row * c_.dim + d] * rows[row * c_.dim + d];
    return std::sqrt(sum);
  }

  float as_operand(float value) const {
    return uses_tf32_ ? std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000U) & ~0x1FFFU) : value;
  }

  std::vector<float> as_operands(std::vector<float> values) const {
    for (float& value : values) value = as_operand(value);
    return values;
  }

  float stored(double value) const {
    return static_cast<float>(c_.dtype == kFloat32 ? value : round_to(c_.dtype, value));
  }

  void draw_dropout(uint64_t i) {
    const Dropout& dropout = c_.dropout;
    dropout_.assign(keys_, dropout.is_inference && dropout.downscales ? 1 - dropout.rate : 1);
    if (dropout.rate == 0 || dropout.is_inference) return;
    const uint64_t state = dropout.has_state ? c_.seed : 0;
    for (int64_t j = first_; j < end_; ++j) {
      const auto [block, draw] = attention_draw(Dropout::kSeed + state, Dropout::kOffset + state, b_, h_, i, j);
      const bool is_kept = draw_keeps(block, draw, dropout.rate);
      dropout_[j] = !is_kept ? 0 : dropout.downscales ? 1 : 1 / (1 - dropout.rate);
    }
  }

  void take_dots(int64_t q_row) {
    scores_.resize(keys_);
    plain_scores_.resize(keys_);
    score_slacks_.resize(keys_);
    capped_.resize(keys_);
    plain_capped_.resize(keys_);
    cap_slacks_.resize(keys_);
    for (int64_t j = first_; j < end_; ++j) scores_[j] = plain_scores_[j] = 0;
    query_norm_ = norm(in_.q, q_row);
    for (int64_t d = 0; d < c_.dim; ++d) {
      const double q = in_.q[q_row * c_.dim + d];
      const float plain_q = as_operand(static_cast<float>(q));
      for (int64_t j = first_; j < end_; ++j) scores_[j] += q * k_by_column_[d * keys_ + j];
      for (int64_t j = first_; j < end_; ++j) plain_scores_[j] += plain_q * plain_k_[d * keys_ + j];
    }
    for (int64_t j = first_; j < end_ && c_.has_float8_dots; ++j) plain_scores_[j] = float8_dot(q_row, j);
  }

  // 32 terms at a time. Each, and the sum so far, is cut to 14 bits of the largest among them.
  float float8_dot(int64_t q_row, int64_t j) const {
    const auto term = [&](int64_t d) { return in_.q[q_row * c_.dim + d] * k_by_column_[d * keys_ + j]; };
    double sum = 0;
    for (int64_t first = 0; first < c_.dim; first += 32) {
      const int64_t end = std::min(first + 32, c_.dim);
      double largest = std::abs(sum);
      for (int64_t d = first; d < end; ++d) largest = std::max(largest, std::abs(term(d)));
      if (!std::isnormal(largest)) continue;
      const double unit = std::ldexp(1, std::ilogb(largest) - 13);
      sum = std::trunc(sum / unit) * unit;
      for (int64_t d = first; d < end; ++d) sum += std::trunc(term(d) / unit) * unit;
    }
    return static_cast<float>(sum);
  }

  void make_score(int64_t i, int64_t position, int64_t j) {
    double score = scale_ * scores_[j];
    float plain = stored(scale_ * plain_scores_[j]);
    const double dot_roundoff = uses_tf32_ ? kTf32Roundoff : c_.has_float8_dots ? 0x1p-10 : 8 * kFloatRoundoff;
    double slack = dot_roundoff * std::abs(scale_) * query_norm_ * key_norms_[j];
    if (c_.softcap > 0) {
      score = c_.softcap * std::tanh(score / c_.softcap);
      plain = stored(c_.softcap * stored(std::tanh(stored(plain / c_.softcap))));
      // The hardware's tanh has the accuracy of a 16-bit type.
      slack += (c_.dtype == kFloat32 ? 8 * kFloatRoundoff : 0x1p-10) * std::abs(score);
      capped_[j] = score;
      plain_capped_[j] = static_cast<float>(c_.dtype == kFloat32 ? plain : score);
      cap_slacks_[j] = slack;
    }
    const auto add = [&](double term) {
      score += term;
      // A float32 bias promotes the scores.
      plain = std::abs(term) > largest_finite(c_.dtype) ? static_cast<float>(plain + term) : stored(plain + term);
      slack += 4 * kFloatRoundoff * (std::abs(term) + std::abs(score));
    };
    if (in_.alibi) add(-term_at(in_.alibi, {b_, h_}) * static_cast<double>(std::abs(j - position)));
    if (in_.relative_bias) {
      add(term_at(in_.relative_bias, {h_, c_.radius + std::clamp(j - position, -c_.radius, c_.radius)}));
    }
    if (in_.block_bias) add(term_at(in_.block_bias, {h_, in_.first_blocks[b_] + i * keys_ + j}));
    if (in_.bias) add(term_at(in_.bias, {b_, h_, i, j}));
    scores_[j] = score;
    plain_scores_[j] = plain;
    // A bias this large swallows the rest of the score in any precision, so all such keys weigh the same.
    score_slacks_[j] = score < -1e30 ? 0 : slack;
  }

  void weigh_exactly(int64_t row, Reference& result) const {
    double top = sink_;
    for (int64_t j = first_; j < end_; ++j) top = std::max(top, scores_[j]);
    const int64_t lse_at = in_.lse_index(row, h_);
    result.lse[lse_at] = top;
    if (top == -kInfinity) return;
    const int64_t dim = c_.out_dim();
    double* out = &result.out[(row * c_.heads + h_) * dim];
    double* slack = &result.out_slack[(row * c_.heads + h_) * dim];
    const int32_t weight_type = c_.has_float8_weights ? kFloat8 : c_.dtype;
    const double weight_roundoff = uses_tf32_ ? 2 * kTf32Roundoff : spacing(weight_type, 1) / 2;
    const double least_weight = spacing(weight_type, 0) / (c_.has_float8_weights ? kGreatestFloat8Weight : 1);
    const double sum_roundoff = kFloatRoundoff * (16 + static_cast<double>(std::max<int64_t>(end_ - first_, 0)) / 2);
    double total = std::exp(sink_ - top);
    double total_slack = 0;
    for (int64_t j = first_; j < end_; ++j) {
      const double weight = std::exp(scores_[j] - top);
      if (weight == 0) continue;
      total += weight;
      total_slack += weight * score_slacks_[j];
      const double weight_slack = weight * (score_slacks_[j] + weight_roundoff + sum_roundoff) + least_weight;
      const float* v = &v_[j * dim];
      for (int64_t d = 0; d < dim; ++d) out[d] += weight * dropout_[j] * v[d];
      for (int64_t d = 0; d < dim; ++d) slack[d] += weight_slack * dropout_[j] * std::abs(v[d]);
    }
    const double relative_slack = total_slack / total + sum_roundoff;
    for (int64_t d = 0; d < dim; ++d) {
      out[d] /= total;
      slack[d] = slack[d] / total + std::abs(out[d]) * (relative_slack + weight_roundoff) + spacing(c_.dtype, out[d]);
    }
    result.lse[lse_at] += std::log(total);
    // A kernel for 16-bit types may take exponentials to little more than the accuracy of their weights.
    result.lse_slack[lse_at] = relative_slack + 8 * kFloatRoundoff * std::abs(top) +
                               (c_.has_float8_weights  ? weight_roundoff
                                : c_.dtype == kFloat32 ? 0
                                                       : 0x1p-12);
  }

  void weigh_plainly(int64_t row, Reference& result) {
    auto top = static_cast<float>(sink_);
    for (int64_t j = first_; j < end_; ++j) top = std::max(top, plain_scores_[j]);
    if (top == -kInfinity) return;
    float total = std::exp(static_cast<float>(sink_) - top);
    for (int64_t j = first_; j < end_; ++j) total += plain_scores_[j] = std::exp(plain_scores_[j] - top);
    const int64_t dim = c_.out_dim();
    plain_sums_.assign(dim, 0);
    for (int64_t j = first_; j < end_; ++j) {
      if (c_.has_float8_weights)
        plain_scores_[j] =
            static_cast<float>(round_to(kFloat8, plain_scores_[j] * kGreatestFloat8Weight) / kGreatestFloat8Weight);
      const float weight = as_operand(stored(stored(plain_scores_[j] / total) * dropout_[j]));
      if (weight < 1e-30F) continue;  // Subnormal products are slow, and change nothing.
      for (int64_t d = 0; d < dim; ++d) plain_sums_[d] += weight * plain_v_[j * dim + d];
    }
    for (int64_t d = 0; d < dim; ++d) result.plain_out[(row * c_.heads + h_) * dim + d] = stored(plain_sums_[d]);
  }

  const Inputs& in_;
  const Case& c_;
  int64_t b_, h_, keys_;
  bool uses_tf32_;
  double scale_, sink_;
  std::vector<float> k_by_column_, v_, plain_k_, plain_v_;  // Every input type fits in a float.
  std::vector<double> key_norms_;

  // The row at hand, which sees keys [first_, end_).
  int64_t first_ = 0, end_ = 0;
  double query_norm_ = 0;
  std::vector<double> scores_, score_slacks_, capped_, cap_slacks_, dropout_;
  std::vector<float> plain_scores_, plain_capped_, plain_sums_;
};

struct Task {
  int64_t sequence, head, first_row, end_row;
};

}  // namespace

int64_t term_index(const Array& term, std::initializer_list<int64_t> place) {
  int64_t index = 0;
  const int64_t* coordinate = place.end() - term.shape.size();
  for (const int64_t size : term.shape) {
    index = index * size + (size == 1 ? 0 : *coordinate);
    ++coordinate;
  }
  return index;
}

void for_each_row(const Inputs& inputs, int64_t sequence, int64_t head,
                  const std::function<void(const ScoreRow&)>& visit) {
  Head rows(inputs, sequence, head);
  for (int64_t i = 0; i < inputs.c.queries[sequence]; ++i) visit(rows.score_row(i));
}

Reference::Reference(const Inputs& inputs)
    : out(filled(kFloat64, inputs.out_shape())),
      lse(filled(kFloat64, inputs.lse_shape())),
      plain_out(out),
      out_slack(out),
      lse_slack(lse) {
  const Case& c = inputs.c;
  std::vector<Task> tasks;
  for (int64_t b = 0; b < c.batch(); ++b) {
    if (std::count(c.spoiled.begin(), c.spoiled.end(), b) > 0) continue;
    const int64_t rows = c.queries[b];
    const int64_t step = std::max<int64_t>(64, rows / 16);  // Each task copies its sequence's keys.
    for (int64_t h = 0; h < c.heads; ++h) {
      for (int64_t i = 0; i < rows; i += step) tasks.push_back({b, h, i, std::min(i + step, rows)});
    }
  }
  in_parallel(std::ssize(tasks), inputs.q.size() > 1000, [&](int64_t index) {
    const Task& task = tasks[index];
    Head head(inputs, task.sequence, task.head);
    for (int64_t i = task.first_row; i < task.end_row; ++i) head.compute_row(i, *this);
  });
}

}  // namespace attention_tests
