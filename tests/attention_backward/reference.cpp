#include "attention_backward/reference.hpp"

#include <algorithm>
#include <cmath>

#include "support/parallel.hpp"

namespace attention_tests {
namespace {

constexpr double kFloatRoundoff = 0x1p-24;
// A bias below this swallows the scores in any precision, so it brings no rounding error.
constexpr double kLeastLse = -1e30;

struct Value {
  double exact = 0, plain = 0, slack = 0;
};

// One query head of one sequence.
class HeadGradients {
 public:
  HeadGradients(const Inputs& inputs, BackwardReference& result, int64_t sequence, int64_t head)
      : in_(inputs),
        c_(inputs.c),
        result_(result),
        b_(sequence),
        h_(head),
        scale_(c_.rounded_scale()),
        operand_roundoff_(c_.allow_tf32 && c_.dtype == kFloat32 ? 0x1p-10 : 0),
        roundoff_(spacing(c_.dtype, 1) / 2 + operand_roundoff_ +
                  kFloatRoundoff *
                      (16 + std::sqrt(static_cast<double>(c_.queries[b_] * c_.heads + c_.key_counts()[b_])))),
        weights_(c_.key_counts()[b_]),
        gradients_(weights_.size()) {}

  void add_row(const ScoreRow& row) {
    const int64_t token = in_.query_side.first_rows[b_] + row.query;
    const int64_t at = token * c_.heads + h_;
    const int64_t lse_at = in_.lse_index(token, h_);
    const double* grad_out = &result_.grad_out[at * c_.out_dim()];
    const Value lse = weigh(row);
    result_.lse[lse_at] = round_to(kFloat32, lse.exact);
    const Value delta = differentiate_weights(row, grad_out, &result_.out[at * c_.out_dim()],
                                              result_.grad_lse ? result_.grad_lse[lse_at] : 0);
    if (lse.exact == -kInfinity) return;
    if (in_.sinks) {
      const double share = sink_weight_;
      add(kGradSinks, h_,
          {-share * delta.exact, -share * delta.plain,
           share * (delta.slack + (lse.slack + roundoff_) * std::abs(delta.exact))});
    }
    for (int64_t j = row.first; j < row.end; ++j) {
      const Value weight = weights_[j];
      if (weight.exact < 1e-30 && weight.plain < 1e-30) {  // Subnormal products are slow, and change nothing.
        add_terms(row, j, {weight.exact * (gradients_[j].exact - delta.exact), 0, 1e-26});
        continue;
      }
      const double difference = gradients_[j].exact - delta.exact;
      Value score{weight.exact * difference, stored(weight.plain * (gradients_[j].plain - delta.plain)),
                  weight.slack * std::abs(difference) + weight.exact * (gradients_[j].slack + delta.slack)};
      add_terms(row, j, score);
      if (c_.softcap > 0) {
        const double tangent = row.capped[j] / c_.softcap;
        const double slope = 1 - tangent * tangent;
        const auto plain_tangent = static_cast<float>(row.plain_capped[j] / c_.softcap);
        score = {score.exact * slope, stored(score.plain * (1 - plain_tangent * plain_tangent)),
                 score.slack + std::abs(score.exact) * 2 * (row.cap_slacks[j] / c_.softcap + kFloatRoundoff)};
      }
      const double tiny = spacing(c_.dtype, 0);
      const Value dot{score.exact * scale_, score.plain * scale_, (score.slack + tiny) * std::abs(scale_) + tiny};
      const double factor = row.dropout[j];
      add_scaled(kGradV, key_row(j),
                 {weight.exact * factor, stored(weight.plain * factor), (weight.slack + tiny) * factor}, grad_out,
                 c_.out_dim());
      add_scaled(kGradK, key_row(j), dot, &in_.q.values[at * c_.dim], c_.dim);
      add_scaled(kGradQ, at, dot, &in_.k.values[key_row(j) * c_.dim], c_.dim);
    }
  }

 private:
  double stored(double value) const {
    return c_.dtype == kFloat32 ? static_cast<float>(value) : round_to(c_.dtype, value);
  }

  int64_t key_row(int64_t j) const {
    return (in_.key_side.first_rows[b_] + j) * c_.key_heads() + h_ / (c_.heads / c_.key_heads());
  }

  // Sets the weights, and returns the log-sum-exp.
  Value weigh(const ScoreRow& row) {
    const double sink = in_.sinks ? in_.sinks[h_] : -kInfinity;
    Value top{sink, sink};
    for (int64_t j = row.first; j < row.end; ++j) {
      top = {std::max(top.exact, row.scores[j]), std::max<double>(top.plain, row.plain_scores[j])};
      weights_[j] = {};
    }
    if (top.exact == -kInfinity) return top;
    double total = std::exp(sink - top.exact);
    auto plain_total = static_cast<float>(std::exp(sink - top.plain));
    for (int64_t j = row.first; j < row.end; ++j) {
      total += weights_[j].exact = std::exp(row.scores[j] - top.exact);
      weights_[j].plain = std::exp(row.plain_scores[j] - static_cast<float>(top.plain));
      plain_total += static_cast<float>(weights_[j].plain);
    }
    sink_weight_ = std::exp(sink - top.exact) / total;
    const double lse = top.exact + std::log(total);
    const double lse_slack = lse < kLeastLse ? 0 : 8 * kFloatRoundoff * std::abs(lse);
    for (int64_t j = row.first; j < row.end; ++j) {
      const double weight = weights_[j].exact / total;
      weights_[j] = {weight, stored(weights_[j].plain / plain_total),
                     weight == 0 ? 0 : weight * (row.slacks[j] + lse_slack + 2 * roundoff_)};
    }
    return {lse, lse, lse_slack};
  }

  // Sets the row of `out` and the gradients of the weights. Returns their weighted sum, less grad_lse.
  Value differentiate_weights(const ScoreRow& row, const double* grad_out, double* out, double grad_lse) {
    const int64_t dim = c_.out_dim();
    std::fill_n(out, dim, 0);
    Value delta{-grad_lse, -grad_lse, kFloatRoundoff * std::abs(grad_lse)};
    for (int64_t j = row.first; j < row.end; ++j) {
      const double* v = &in_.v.values[key_row(j) * dim];
      const double factor = row.dropout[j];
      const double weight = weights_[j].exact < 1e-30 ? 0 : weights_[j].exact * factor;
      double dot = 0, magnitude = 0;
      float plain = 0;
      for (int64_t d = 0; d < dim; ++d) {
        out[d] += weight * v[d];
        dot += grad_out[d] * v[d];
        magnitude += std::abs(grad_out[d] * v[d]);
        plain += static_cast<float>(grad_out[d] * v[d]);
      }
      gradients_[j] = {dot * factor, stored(stored(plain) * factor),
                       (8 * kFloatRoundoff + operand_roundoff_) * magnitude * factor};
      delta.exact += weights_[j].exact * gradients_[j].exact;
      delta.plain = static_cast<float>(delta.plain + weights_[j].plain * gradients_[j].plain);
      delta.slack += weights_[j].exact * gradients_[j].slack;
    }
    // A kernel may take the sum from the rounded `out`, or from the weights.
    double moved = 0;
    for (int64_t d = 0; d < dim; ++d) {
      moved += grad_out[d] * (stored(out[d]) - out[d]);
      out[d] = stored(out[d]);
    }
    delta.slack += std::abs(moved);
    for (int64_t j = row.first; j < row.end; ++j) {
      delta.slack +=
          std::max(weights_[j].slack - weights_[j].exact * 2 * roundoff_, 0.0) * std::abs(gradients_[j].exact);
    }
    return delta;
  }

  // Heads and sequences share a term's elements.
  void add(Gradient which, int64_t index, const Value& value) {
    if (!result_.exact[which]) return;
    std::atomic_ref(result_.exact[which].values[index]) += value.exact;
    std::atomic_ref(result_.plain[which].values[index]) += value.plain;
    std::atomic_ref(result_.slack[which].values[index]) += value.slack;
  }

  void add_terms(const ScoreRow& row, int64_t j, const Value& score) {
    if (in_.bias) add(kGradBias, term_index(in_.bias, {b_, h_, row.query, j}), score);
    if (in_.block_bias) {
      const int64_t element = in_.first_blocks[b_] + row.query * c_.key_counts()[b_] + j;
      add(kGradBlockBias, term_index(in_.block_bias, {h_, element}), score);
    }
    if (in_.relative_bias) {
      const int64_t entry = c_.radius + std::clamp(j - row.position, -c_.radius, c_.radius);
      add(kGradRelativeBias, term_index(in_.relative_bias, {h_, entry}), score);
    }
  }

  void add_scaled(Gradient which, int64_t row, const Value factor, const double* values, int64_t dim) {
    double* exact = &result_.exact[which][row * dim];
    double* plain = &result_.plain[which][row * dim];
    double* slack = &result_.slack[which][row * dim];
    for (int64_t d = 0; d < dim; ++d) exact[d] += factor.exact * values[d];
    for (int64_t d = 0; d < dim; ++d) plain[d] = static_cast<float>(plain[d] + factor.plain * values[d]);
    for (int64_t d = 0; d < dim; ++d) slack[d] += factor.slack * std::abs(values[d]);
  }

  const Inputs& in_;
  const Case& c_;
  BackwardReference& result_;
  int64_t b_, h_;
  double scale_, operand_roundoff_, roundoff_;
  std::vector<Value> weights_, gradients_;  // Of the row at hand.
  double sink_weight_ = 0;
};

}  // namespace

BackwardReference::BackwardReference(const Inputs& inputs, const Backward& backward)
    : options(backward),
      out(filled(inputs.c.dtype, inputs.out_shape(), inputs.c.padding)),
      lse(filled(kFloat32, inputs.lse_shape(), inputs.c.padding)),
      grad_out(out),
      grad_lse(options.grad_lse ? lse : Array{}) {
  const Case& c = inputs.c;
  const Array* values[kGradients] = {
      &inputs.q, &inputs.k, &inputs.v, &inputs.bias, &inputs.block_bias, &inputs.relative_bias, &inputs.sinks};
  for (int which = 0; which < kGradients; ++which) {
    const Array& value = *values[which];
    if (which > kGradV && (!options.term_gradients || !value || value.dtype == kBool)) continue;
    exact[which] = plain[which] = slack[which] = filled(kFloat64, value.shape);
  }
  const auto is_sound = [&](int64_t b) { return std::count(c.spoiled.begin(), c.spoiled.end(), b) == 0; };
  Random random(c.seed + 1000);
  for (int64_t b = 0; b < c.batch(); ++b) {
    const int64_t first = inputs.query_side.first_rows[b] * c.heads;
    for (int64_t at = first; is_sound(b) && at < first + c.queries[b] * c.heads; ++at) {
      for (int64_t d = 0; d < c.out_dim(); ++d) grad_out[at * c.out_dim() + d] = round_to(c.dtype, random.normal());
      if (grad_lse) grad_lse[inputs.lse_index(at / c.heads, at % c.heads)] = round_to(kFloat32, 4 * random.normal());
    }
  }
  const int64_t group = c.heads / c.key_heads();
  in_parallel(c.batch() * c.key_heads(), inputs.q.size() > 1000, [&](int64_t task) {
    const int64_t b = task / c.key_heads();
    for (int64_t member = 0; member < group && is_sound(b); ++member) {
      const int64_t head = task % c.key_heads() * group + member;
      HeadGradients gradients(inputs, *this, b, head);
      for_each_row(inputs, b, head, [&](const ScoreRow& row) { gradients.add_row(row); });
    }
  });
  for (int which = 0; which < kGradients; ++which) {
    const int32_t dtype = which <= kGradV ? c.dtype : kFloat32;
    for (int64_t i = 0; i < exact[which].size(); ++i) {
      plain[which][i] = round_to(dtype, plain[which][i]);
      // What is rounded at the end is the result with its error.
      if (slack[which][i] > 0) slack[which][i] += spacing(dtype, std::abs(exact[which][i]) + slack[which][i]);
    }
  }
}

}  // namespace attention_tests
