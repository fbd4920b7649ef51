// HSTU attention and its gradients, pair by pair, with nothing of the library's.
#include <algorithm>
#include <cmath>

#include "hstu/case.hpp"

namespace hstu_tests {
namespace {

constexpr double kFloatRoundoff = 0x1p-24;
// Roundings add like independent errors, each at most its bound. Their sum stays within so many root sums of squares.
constexpr double kDeviations = 4;

struct Value {
  double exact = 0;
  float plain = 0;
  double error = 0;  // A bound on what rounding can do to it.
};

Value dot(const double* a, const double* b, int64_t count) {
  Value sum;
  double squares = 0;
  for (int64_t i = 0; i < count; ++i) {
    sum.exact += a[i] * b[i];
    sum.plain += static_cast<float>(a[i]) * static_cast<float>(b[i]);
    squares += a[i] * b[i] * a[i] * b[i];
  }
  sum.error = kFloatRoundoff * (4 + std::sqrt(static_cast<double>(count))) * std::sqrt(squares);
  return sum;
}

// Of one result, before the scale.
struct Sums {
  std::vector<double> exact, variance;
  std::vector<float> plain;
  double roundoff = 0;  // Of a term, from the additions that it passes through.

  Sums(int64_t size, int64_t terms)
      : exact(size), variance(size), plain(size), roundoff(kFloatRoundoff * (2 + std::sqrt(terms))) {}

  void add(int64_t first, const Value& factor, const double* row, int64_t count) {
    const double error = factor.error + roundoff * std::abs(factor.exact);
    for (int64_t i = 0; i < count; ++i) {
      exact[first + i] += factor.exact * row[i];
      plain[first + i] += factor.plain * static_cast<float>(row[i]);
      variance[first + i] += error * error * row[i] * row[i];
    }
  }
};

class Computation {
 public:
  explicit Computation(const Inputs& in)
      : in_(in),
        c_(in.c),
        alpha_(static_cast<float>(c_.alpha == 0 ? 1 / std::sqrt(static_cast<double>(c_.dim)) : c_.alpha)),
        roundoff_(spacing(c_.dtype, 1) / 2 + 2 * kFloatRoundoff),
        tiny_(spacing(c_.dtype, 0)) {
    const int64_t longest = c_.lengths.empty() ? 0 : std::ranges::max(c_.lengths);
    for (int which = 0; which < kResults; ++which) {
      sums_.emplace_back(model(which).size(), (which <= kGradV ? longest : in.q.shape[0] * longest) * c_.heads);
    }
  }

  void add_sequence(int64_t b) {
    const int64_t length = c_.lengths[b], first = length - c_.query_counts()[b];
    const Visibility sees{length,
                          c_.contexts.empty() ? c_.context_count : c_.contexts[b],
                          c_.targets.empty() ? c_.target_count : c_.targets[b],
                          c_.group_size,
                          c_.window,
                          c_.full_rows};
    for (int64_t p = first; p < length; ++p) {
      // Keeps long windowed sequences quick: a query that misses the first key sees none before its window either.
      const int64_t from = sees(p, 0) ? 0 : std::max<int64_t>(std::min(p, length - sees.targets) - c_.window - 2, 0);
      for (int64_t j = from; j < (p < sees.contexts ? length : p + 1); ++j) {
        if (!sees(p, j)) continue;
        const int64_t query = in_.q_offsets[b] + p - first, key = in_.kv_offsets[b] + j;
        const int64_t position = std::clamp(j - p, -c_.radius, c_.radius) + c_.radius;
        const int64_t bucket =
            in_.time_bias ? bucket_of(query, in_.kv_offsets[b] + std::min(p + 1, length - 1), key) : 0;
        for (int64_t head = 0; head < c_.heads; ++head) add_pair(query, key, head, position, bucket);
      }
    }
  }

  void finish(Reference& reference) const {
    for (int which = 0; which < kResults; ++which) {
      if (!model(which) || (which > kGradV && !c_.wants_table_gradients)) continue;
      const int32_t dtype = which > kGradV ? kFloat32 : c_.dtype;
      const double scale = static_cast<float>(c_.scale) * (which == kOut || which == kGradV ? 1 : alpha_);
      Array &exact = reference.exact[which], &plain = reference.plain[which], &slack = reference.slack[which];
      exact = plain = slack = filled(kFloat64, model(which).shape);
      const Sums& sums = sums_[which];
      for (int64_t i = 0; i < exact.size(); ++i) {
        exact[i] = sums.exact[i] * scale;
        plain[i] = round_to(dtype, sums.plain[i] * scale);
        // An element that no pair adds to must be exactly zero.
        if (sums.variance[i] == 0) continue;
        slack[i] = kDeviations * std::sqrt(sums.variance[i]) * std::abs(scale) + spacing(dtype, exact[i]);
      }
    }
  }

 private:
  // The input that a result is shaped like.
  const Array& model(int which) const {
    return *std::array{&in_.grad_out, &in_.q, &in_.k, &in_.v, &in_.position_bias, &in_.time_bias}[which];
  }

  int64_t bucket_of(int64_t query, int64_t next_key, int64_t key) const {
    const double time = in_.q_timestamps ? in_.q_timestamps[query] : in_.timestamps[next_key];
    const long double distance = std::max(std::abs(time - in_.timestamps[key]), 1.0);
    return std::min(static_cast<int64_t>(std::log(distance) / 0.301L), c_.buckets - 1);
  }

  float stored(double value) const { return static_cast<float>(round_to(c_.dtype, value)); }

  void add_pair(int64_t query, int64_t key, int64_t head, int64_t position, int64_t bucket) {
    const int64_t own = query * c_.heads + head, other = key * c_.kv_heads + head / (c_.heads / c_.kv_heads);
    const double *q = &in_.q.values[own * c_.dim], *grad_out = &in_.grad_out.values[own * c_.value_dim];
    const double *k = &in_.k.values[other * c_.dim], *v = &in_.v.values[other * c_.value_dim];
    if (c_.positions == Table::kEachHead) position += head * (2 * c_.radius + 1);
    if (c_.times == Table::kEachHead) bucket += head * c_.buckets;
    const double by_position = in_.position_bias ? in_.position_bias[position] : 0;
    const double by_time = in_.time_bias ? in_.time_bias[bucket] : 0;

    const Value product = dot(q, k, c_.dim), upstream = dot(grad_out, v, c_.value_dim);
    const double score = alpha_ * (product.exact + by_position + by_time), gate = 1 / (1 + std::exp(-score));
    const float plain_score = stored(alpha_ * stored(stored(product.plain) + stored(by_position + by_time)));
    const float plain_gate = 1 / (1 + std::exp(-plain_score));
    const double sizes = std::abs(product.exact) + std::abs(by_position) + std::abs(by_time);
    // SiLU and its derivative both have slopes of about 1 at most.
    const double score_error = std::abs(alpha_) * (product.error + roundoff_ * sizes);
    const Value weight{score * gate, stored(plain_score * plain_gate),
                       score_error + roundoff_ * std::abs(score * gate) + tiny_};
    const double slope = gate * (1 + score * (1 - gate));
    const Value gradient{upstream.exact * slope,
                         stored(stored(upstream.plain) * plain_gate * (1 + plain_score * (1 - plain_gate))),
                         std::abs(upstream.exact) * (score_error + roundoff_) + upstream.error + tiny_};

    sums_[kOut].add(own * c_.value_dim, weight, v, c_.value_dim);
    sums_[kGradV].add(other * c_.value_dim, weight, grad_out, c_.value_dim);
    sums_[kGradQ].add(own * c_.dim, gradient, k, c_.dim);
    sums_[kGradK].add(other * c_.dim, gradient, q, c_.dim);
    constexpr double kOne = 1;
    if (in_.position_bias) sums_[kGradPositions].add(position, gradient, &kOne, 1);
    if (in_.time_bias) sums_[kGradTimes].add(bucket, gradient, &kOne, 1);
  }

  const Inputs& in_;
  const Case& c_;
  double alpha_, roundoff_, tiny_;
  std::vector<Sums> sums_;
};

}  // namespace

bool Visibility::operator()(int64_t query, int64_t key) const {
  const int64_t first_target = length - targets, group = std::max<int64_t>(group_size, 1);
  if (query < contexts) return key < first_target;
  if (key > query) return false;
  if (key >= first_target) return (key - first_target) / group == (query - first_target) / group;
  if (window == 0 || (full_rows > 0 && query >= first_target - full_rows)) return true;
  const auto place = [&](int64_t i) { return std::max(std::min(i, first_target), contexts - 1); };
  return place(query) - place(key) <= window;
}

Reference::Reference(const Inputs& in) {
  Computation computation(in);
  for (int64_t b = 0; b < in.c.batch(); ++b) computation.add_sequence(b);
  computation.finish(*this);
}

}  // namespace hstu_tests
