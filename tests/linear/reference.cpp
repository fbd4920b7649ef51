#include "linear/reference.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "support/parallel.hpp"

namespace linear_tests {

using namespace harness;

namespace {

// Of the sum of the terms' magnitudes, as in attention's reference.
constexpr double kFloat8Roundoff = 0x1p-10;

Sizes leading_shape(const Array& x) { return {x.shape.begin(), x.shape.end() - 1}; }

double entry_or(const Array& vector, int64_t index, double absent) {
  return vector ? vector[vector.size() == 1 ? 0 : index] : absent;
}

template <class Real>
Real activated(int32_t activation, Real x) {
  switch (activation) {
    case SERRATE_ACTIVATION_RELU:
      return x < 0 ? 0 : x;
    case SERRATE_ACTIVATION_SILU:
      return x / (1 + std::exp(-x));
    case SERRATE_ACTIVATION_GELU:
      return x / 2 * (1 + std::erf(x / std::numbers::sqrt2_v<Real>));
    case SERRATE_ACTIVATION_GELU_TANH:
      return x / 2 *
             (1 + std::tanh(std::sqrt(2 / std::numbers::pi_v<Real>) * (x + static_cast<Real>(0.044715) * x * x * x)));
    default:
      return x;
  }
}

}  // namespace

Sizes Product::out_shape() const {
  Sizes shape = x.shape;
  shape.back() = weight.shape[0];
  return shape;
}

Expected reference(const Product& p) {
  const int64_t rows = product(leading_shape(p.x));
  const int64_t columns = p.weight.shape[0];
  const int64_t depth = p.weight.shape[1];
  Expected expected{filled(kFloat64, p.out_shape()), filled(p.out_dtype, p.out_shape())};
  if (p.x.dtype == kFloat8) expected.slack = expected.exact;
  in_parallel(rows * columns, rows * columns * depth > 10000000, [&](int64_t index) {
    const int64_t row = index / columns;
    const int64_t column = index % columns;
    double sum = 0, magnitudes = 0;
    float short_sum = 0;
    for (int64_t i = 0; i < depth; ++i) {
      const double term = p.x[row * depth + i] * p.weight[column * depth + i];
      sum += term;
      magnitudes += std::abs(term);
      short_sum += static_cast<float>(term);
    }
    const double row_scale = entry_or(p.x_scale, row, 1);
    const double column_scale = entry_or(p.weight_scale, column, 1);
    const double bias = entry_or(p.bias, column, 0);
    expected.exact[index] = activated(p.activation, sum * row_scale * column_scale + bias);
    const auto rounded = [&](double value) { return round_to(p.out_dtype, value); };
    const double plain_sum = p.x.dtype == kInt8 ? round_to(kFloat32, sum) : short_sum;
    const double scaled = round_to(kFloat32, plain_sum * row_scale) * column_scale;
    expected.plain[index] = rounded(activated(p.activation, static_cast<float>(rounded(rounded(scaled) + bias))));
    if (expected.slack) expected.slack[index] = kFloat8Roundoff * magnitudes * std::abs(row_scale * column_scale);
  });
  return expected;
}

Quantized quantized(const Array& x, const Array& scale, int32_t dtype) {
  const double limit = largest_finite(dtype);
  const int64_t width = x.shape.back();
  Quantized result{filled(dtype, x.shape), filled(kFloat32, leading_shape(x))};
  for (int64_t row = 0; row < result.scale.size(); ++row) {
    double largest = 0;
    for (int64_t i = 0; i < width; ++i) {
      if (!std::isnan(largest) && !(std::abs(x[row * width + i]) <= largest)) largest = std::abs(x[row * width + i]);
    }
    result.scale[row] =
        entry_or(scale, row, largest == 0 ? 1 : std::max(round_to(kFloat32, largest / limit), 0x1p-126));
    for (int64_t i = row * width; i < (row + 1) * width; ++i) {
      const double quotient = round_to(kFloat32, x[i] / result.scale[row]);
      const double value = round_to(dtype, std::clamp(quotient, -limit, limit));
      result.values[i] = dtype == kFloat8 ? value : std::isnan(value) ? 0 : value + 0.0;
    }
  }
  return result;
}

}  // namespace linear_tests
