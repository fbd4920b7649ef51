#include "blocks/reference.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <list>
#include <numbers>
#include <numeric>

#include "serrate/linear.h"
#include "support/philox.hpp"
#include "support/random.hpp"

namespace block_tests {
namespace {

constexpr int64_t kBatch = 3, kRows = kBatch * kSlot;
constexpr uint64_t kInnerOffset = kOffset + (uint64_t{1} << 63);

int64_t first_row(const BlockCase& c, int64_t b) {
  return c.is_padded ? b * kSlot : std::accumulate(c.lengths.begin(), c.lengths.begin() + b, int64_t{2});
}

bool is_token(const BlockCase& c, int64_t row) {
  for (int64_t b = 0; b < kBatch; ++b) {
    if (row >= first_row(c, b) && row < first_row(c, b) + c.lengths[b]) return true;
  }
  return !c.is_attention;
}

double activated(int32_t activation, double x) {
  const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
  if (activation == SERRATE_ACTIVATION_RELU) return std::max(x, 0.0);
  if (activation == SERRATE_ACTIVATION_SILU) return x / (1 + std::exp(-x));
  if (activation == SERRATE_ACTIVATION_GELU) return x * std::erfc(-x / std::numbers::sqrt2) / 2;
  return activation == SERRATE_ACTIVATION_GELU_TANH ? x * (1 + std::tanh(inner)) / 2 : x;
}

struct Node {
  std::vector<double> value, grad;
  int64_t width;  // Of a row.
};

// Reverse-mode differentiation of arrays. Each step says how its results depend on its inputs.
class Tape {
 public:
  explicit Tape(int32_t dtype) : dtype_(dtype) {}

  Node& leaf(std::vector<double> values, int64_t width) {
    const size_t size = values.size();
    return nodes_.emplace_back(Node{std::move(values), std::vector<double>(size), width});
  }

  // result[i] is the sum of left[l] * right[r] over the terms that `terms(add)` gives as add(i, l, r).
  template <class Terms>
  Node& products(int64_t size, int64_t width, Node& left, Node& right, Terms terms, Node* bias = nullptr) {
    Node& result = leaf(std::vector<double>(size), width);
    terms([&](int64_t i, int64_t l, int64_t r) { add(result.value[i], left.value[l] * right.value[r]); });
    for (int64_t i = 0; bias != nullptr && i < size; ++i) result.value[i] += bias->value[i % std::ssize(bias->value)];
    return record(result, [=, this, &result, &left, &right] {
      terms([&](int64_t i, int64_t l, int64_t r) {
        add(left.grad[l], result.grad[i] * right.value[r]);
        add(right.grad[r], result.grad[i] * left.value[l]);
      });
      for (int64_t i = 0; bias != nullptr && i < size; ++i)
        add(bias->grad[i % std::ssize(bias->value)], result.grad[i]);
    });
  }

  // `right` and `bias` repeat if they are shorter.
  Node& times(Node& left, Node& right, Node* bias = nullptr) {
    const int64_t size = std::ssize(left.value), period = std::ssize(right.value);
    return products(
        size, left.width, left, right,
        [=](auto term) {
          for (int64_t i = 0; i < size; ++i) term(i, i, i % period);
        },
        bias);
  }

  // The slope is taken numerically.
  Node& map(Node& x, const std::function<double(double)>& function) {
    Node& result = leaf(x.value, x.width);
    for (double& value : result.value) value = function(value);
    return record(result, [=, &result, &x] {
      for (size_t i = 0; i < x.value.size(); ++i) {
        const double step = 1e-5 * std::abs(x.value[i]) + 1e-300;
        x.grad[i] += result.grad[i] * (function(x.value[i] + step) - function(x.value[i] - step)) / (2 * step);
      }
    });
  }

  Node& normalized(Node& x, bool is_rms) {
    const int64_t width = x.width;
    const auto mean = [=, this](int64_t first, auto term) {
      double sum = 0;
      for (int64_t i = first; i < first + width; ++i) add(sum, term(i));
      return sum / static_cast<double>(width);
    };
    Node& result = leaf(x.value, width);
    std::vector<double>& unit = result.value;
    std::vector<double> factors;
    for (int64_t first = 0; first < std::ssize(unit); first += width) {
      const double centre = is_rms ? 0 : mean(first, [&](int64_t i) { return unit[i]; });
      factors.push_back(1 /
                        std::sqrt(kEpsilon + mean(first, [&](int64_t i) { return std::pow(unit[i] - centre, 2); })));
      for (int64_t i = first; i < first + width; ++i) unit[i] = (unit[i] - centre) * factors.back();
    }
    return record(result, [=, &result, &x] {
      for (int64_t first = 0; first < std::ssize(unit); first += width) {
        const double level = is_rms ? 0 : mean(first, [&](int64_t i) { return result.grad[i]; });
        const double slope = mean(first, [&](int64_t i) { return result.grad[i] * unit[i]; });
        for (int64_t i = first; i < first + width; ++i) {
          x.grad[i] += factors[first / width] * (result.grad[i] - level - unit[i] * slope);
        }
      }
    });
  }

  // Over the entries of each row that are not hidden.
  Node& softmax(Node& x, const std::vector<bool>& is_visible) {
    Node& result = leaf(x.value, x.width);
    std::vector<double>& weights = result.value;
    for (int64_t first = 0; first < std::ssize(weights); first += x.width) {
      double top = -kInfinity, total = 1e-300;
      for (int64_t i = first; i < first + x.width; ++i) top = is_visible[i] ? std::max(top, weights[i]) : top;
      for (int64_t i = first; i < first + x.width; ++i)
        total += weights[i] = is_visible[i] ? std::exp(weights[i] - top) : 0;
      for (int64_t i = first; i < first + x.width; ++i) weights[i] /= total;
    }
    return record(result, [&] {
      for (int64_t first = 0; first < std::ssize(weights); first += x.width) {
        double sum = 0;
        for (int64_t i = first; i < first + x.width; ++i) sum += weights[i] * result.grad[i];
        for (int64_t i = first; i < first + x.width; ++i) x.grad[i] += weights[i] * (result.grad[i] - sum);
      }
    });
  }

  void differentiate() {
    for (const auto& step : steps_) step();
  }

 private:
  void add(double& sum, double term) const { sum = dtype_ == kFloat64 ? sum + term : static_cast<float>(sum + term); }

  Node& record(Node& result, const std::function<void()>& backward) {
    for (double& value : result.value) value = round_to(dtype_, value);
    steps_.emplace_front([=, this, &result] {
      for (double& value : result.grad) value = round_to(dtype_, value);
      backward();
    });
    return result;
  }

  int32_t dtype_;
  std::list<Node> nodes_;
  std::list<std::function<void()>> steps_;
};

class Model {
 public:
  Model(const BlockInputs& inputs, int32_t dtype) : c_(inputs.c), tape_(dtype) {
    for (auto [name, array] : inputs.arrays) {
      std::replace_if(
          array.values.begin(), array.values.end(), [](double value) { return std::isnan(value); }, 0);
      if (is_float(array.dtype)) leaves_[name] = &tape_.leaf(array.values, array.shape.back());
    }
  }

  std::map<std::string, std::vector<double>> run() {
    Node& x = *leaves_["x"];
    Node& input = c_.pre_norm ? norm(x) : x;
    Node& inner = c_.is_attention ? attend(linear(input, "first")) : activate(input);
    Node& dropped = drop(linear(inner, "last"), c_.rate, kOffset);
    Node& sum = c_.omit_residual ? dropped : tape_.times(dropped, tape_.leaf({1}, 1), &x);
    Node& out = c_.pre_norm ? sum : norm(sum);
    out.grad = leaves_["grad_out"]->value;
    tape_.differentiate();
    std::map<std::string, std::vector<double>> results{{"out", out.value}};
    for (int64_t i = 0; i < kRows * c_.width; ++i) results["out"][i] *= is_token(c_, i / c_.width) ? 1 : 0;
    for (const auto& [name, leaf] : leaves_) {
      if (leaf != nullptr && name != "grad_out") results[name] = leaf->grad;
    }
    return results;
  }

 private:
  Node& norm(Node& x) {
    return tape_.times(tape_.normalized(x, c_.is_rms), *leaves_["norm_scale"], leaves_["norm_bias"]);
  }

  Node& linear(Node& x, const std::string& name) {
    Node& weight = *leaves_[name + "_weight"];
    const int64_t depth = x.width, width = std::ssize(weight.value) / depth;
    const int64_t out_stride = c_.is_in_out ? 1 : depth, in_stride = c_.is_in_out ? width : 1;
    return tape_.products(
        kRows * width, width, x, weight,
        [=](auto term) {
          for (int64_t i = 0; i < kRows * width; ++i) {
            for (int64_t d = 0; d < depth; ++d) term(i, i / width * depth + d, i % width * out_stride + d * in_stride);
          }
        },
        leaves_[name + "_bias"]);
  }

  double factor(double rate, const Words& block, uint64_t draw) const {
    if (c_.is_inference) return c_.downscales ? 1 - rate : 1;
    return !draw_keeps(block, draw, rate) ? 0 : c_.downscales ? 1 : 1 / (1 - rate);
  }

  Node& drop(Node& x, double rate, uint64_t offset) {
    std::vector<double> factors;
    for (uint64_t i = 0; i < x.value.size(); ++i) {
      factors.push_back(factor(rate, philox_block(kSeed, {i / 8, 0, offset & kWord, offset >> 32}), i % 8));
    }
    return tape_.times(x, tape_.leaf(factors, x.width));
  }

  Node& activate(Node& input) {
    Node& values = tape_.map(linear(input, c_.is_gated ? "gate" : "first"),
                             [this](double x) { return activated(c_.activation, x); });
    return drop(c_.is_gated ? tape_.times(values, linear(input, "first")) : values, c_.inner_rate, kInnerOffset);
  }

  // Scores are [batch, heads, slot, slot].
  Node& attend(Node& qkv) {
    constexpr int64_t kScores = kBatch * kHeads * kSlot * kSlot;
    struct Place {
      int64_t score, q, k, v, out;
    };
    std::vector<Place> places;
    std::vector<bool> is_visible(kScores);
    std::vector<double> factors(kScores);
    for (int64_t at = 0; at < kScores; ++at) {
      const int64_t b = at / (kHeads * kSlot * kSlot), h = at / (kSlot * kSlot) % kHeads;
      const int64_t i = at / kSlot % kSlot, j = at % kSlot;
      if (std::max(i, j) >= c_.lengths[b] || (c_.pre_norm && j > i)) continue;
      is_visible[at] = true;
      const int64_t query = first_row(c_, b) + i;
      const int64_t key = (first_row(c_, b) + j) * qkv.width + (kHeads + h / (kHeads / c_.kv_heads)) * kDim;
      places.push_back({at, query * qkv.width + h * kDim, key, key + c_.kv_heads * kDim, (query * kHeads + h) * kDim});
      const auto [block, draw] = attention_draw(kSeed, kInnerOffset, b, h, i, j);
      factors[at] = factor(c_.inner_rate, block, draw);
    }
    Node& dots = tape_.products(kScores, kSlot, qkv, qkv, [=](auto term) {
      for (const Place& place : places) {
        for (int64_t d = 0; d < kDim; ++d) term(place.score, place.q + d, place.k + d);
      }
    });
    Node& scores = tape_.times(dots, tape_.leaf({static_cast<float>(1 / std::sqrt(double{kDim}))}, 1), leaves_["bias"]);
    Node& weights = tape_.times(tape_.softmax(scores, is_visible), tape_.leaf(factors, kSlot));
    return tape_.products(kRows * kHeads * kDim, kHeads * kDim, weights, qkv, [=](auto term) {
      for (const Place& place : places) {
        for (int64_t d = 0; d < kDim; ++d) term(place.out + d, place.score, place.v + d);
      }
    });
  }

  const BlockCase& c_;
  Tape tape_;
  std::map<std::string, Node*> leaves_;
};

}  // namespace

BlockInputs::BlockInputs(const BlockCase& description) : c(description) {
  Random random(c.seed);
  for (const char* name : {"x", "grad_out"}) {
    Array& rows = arrays[name] =
        random.normals(c.dtype, c.is_padded ? Sizes{kBatch, kSlot, c.width} : Sizes{kRows, c.width});
    for (int64_t i = 0; i < rows.size(); ++i) rows[i] = is_token(c, i / c.width) ? rows[i] : kNaN;
  }
  const auto add_product = [&](const std::string& name, int64_t inputs, int64_t outputs, int32_t bias_type) {
    arrays[name + "_weight"] =
        random.normals(c.dtype, c.is_in_out ? Sizes{inputs, outputs} : Sizes{outputs, inputs}, 0.12);
    if (c.has_biases) arrays[name + "_bias"] = random.normals(bias_type, {outputs}, 0.5);
  };
  const int64_t inner = c.is_attention ? kHeads * kDim : 2 * c.width + 1;
  add_product("first", c.width, c.is_attention ? inner + 2 * c.kv_heads * kDim : inner, c.dtype);
  add_product("last", inner, c.width, kFloat32);
  if (c.is_gated && !c.is_attention) add_product("gate", c.width, inner, c.dtype);
  if (c.activation == SERRATE_ACTIVATION_RELU && !c.is_attention) {
    // Near ReLU's kink, one rounding changes a gradient entirely. So each unit is far to one side of it.
    Array& bias = arrays[c.is_gated ? "gate_bias" : "first_bias"] = filled(c.dtype, {inner});
    for (double& value : bias.values) value = random.pick({-8, 8});
  }
  arrays["norm_scale"] = random.normals(kFloat32, {c.width}, 0.2, 1);
  if (c.has_biases) arrays["norm_bias"] = random.normals(c.dtype, {c.width}, 0.2);
  if (!c.is_attention) return;
  if (c.has_biases) arrays["bias"] = random.normals(kFloat32, {kSlot, kSlot});
  arrays[c.is_padded ? "lengths" : "offsets"] = vector_of(kInt32, c.is_padded ? c.lengths : offsets_of(c.lengths, 2));
}

Arrays reference(const BlockInputs& inputs, int32_t dtype) {
  Arrays results;
  for (const auto& [name, values] : Model(inputs, dtype).run()) {
    const Array& like = inputs.arrays.at(name == "out" ? "x" : name);
    results[name] = converted({kFloat64, like.shape, values}, dtype == kFloat64 ? dtype : like.dtype);
  }
  return results;
}

}  // namespace block_tests
