#include "norm/reference.hpp"

#include <array>
#include <cmath>

#include "support/parallel.hpp"
#include "support/philox.hpp"

namespace norm_tests {
namespace {

template <class Real>
class Reference {
 public:
  Reference(const Inputs& inputs, Precision precision)
      : in_(inputs),
        is_exact_(precision == Precision::kExact),
        leading_(inputs.x.shape.begin(), inputs.x.shape.end() - inputs.norm_rank),
        row_shape_(inputs.x.shape.end() - inputs.norm_rank, inputs.x.shape.end()),
        rows_(product(leading_)),
        width_(product(row_shape_)) {}

  Results forward() const {
    const int32_t wide = statistics_type(in_.x.dtype);
    Results results{blank(in_.x.dtype, in_.x.shape), blank(in_.x.dtype, in_.x.shape), blank(wide, leading_),
                    blank(wide, leading_)};
    in_parallel(rows_, rows_ * width_ > 10000, [&](int64_t row) {
      std::vector<Real> z(width_);
      for (int64_t i = 0, at = row * width_; i < width_; ++i, ++at) {
        z[i] = dropped(read(in_.x, at) + read(in_.x_bias, i), at) + read(in_.residual, at);
        write(results.sum, at, z[i]);
      }
      const Moments moments = normalize(z);
      write(results.mean, row, moments.mean);
      write(results.variance, row, moments.variance);
      for (int64_t i = 0; i < width_; ++i) {
        write(results.out, row * width_ + i, z[i] * read(in_.scale, i, 1) + read(in_.bias, i));
      }
    });
    return results;
  }

  Gradients backward(int32_t parameter_type) const {
    const Array rows = blank(in_.x.dtype, in_.x.shape);
    const Array parameter = blank(parameter_type, row_shape_);
    Gradients gradients{rows, rows, parameter, parameter, parameter};
    std::vector<Real> unit(width_);
    std::vector<std::array<Real, 3>> totals(width_);
    for (int64_t first = 0; first < rows_ * width_; first += width_) {
      for (int64_t i = 0; i < width_; ++i) unit[i] = read(in_.x, first + i);
      const Real deviation = normalize(unit).deviation;
      const auto scaled = [&](int64_t i) { return read(in_.grad_out, first + i) * read(in_.scale, i, 1); };
      const Real level = in_.is_rms ? 0 : mean_of(scaled);
      const Real slope = mean_of([&](int64_t i) { return scaled(i) * unit[i]; });
      for (int64_t i = 0, at = first; i < width_; ++i, ++at) {
        const Real of_sum = (scaled(i) - level - unit[i] * slope) / deviation + read(in_.grad_sum, at);
        const Real of_x = dropped(of_sum, at);
        write(gradients.residual, at, of_sum);
        write(gradients.x, at, of_x);
        totals[i][0] += read(in_.grad_out, at) * unit[i];
        totals[i][1] += read(in_.grad_out, at);
        totals[i][2] += of_x;
      }
    }
    for (int64_t i = 0; i < width_; ++i) {
      write(gradients.scale, i, totals[i][0]);
      write(gradients.bias, i, totals[i][1]);
      write(gradients.x_bias, i, totals[i][2]);
    }
    return gradients;
  }

 private:
  struct Moments {
    Real mean, variance, deviation;
  };

  static Real read(const Array& array, int64_t index, Real absent = 0) {
    return array ? static_cast<Real>(array[index]) : absent;
  }
  static void write(Array& array, int64_t index, Real value) {
    array[index] = round_to(array.dtype, static_cast<double>(value));
  }
  Array blank(int32_t dtype, const Sizes& shape) const { return filled(is_exact_ ? kFloat64 : dtype, shape); }

  Real dropped(Real value, int64_t position) const {
    if (in_.dropout_rate == 0) return value;
    if (!is_kept(in_.dropout_rate, in_.dropout_seed, in_.dropout_offset, position)) return 0;
    return value * static_cast<Real>(1 / (1 - in_.dropout_rate));
  }

  template <class Term>
  Real mean_of(Term term) const {
    Real total = 0;
    for (int64_t i = 0; i < width_; ++i) total += term(i);
    return total / static_cast<Real>(width_);
  }

  Moments normalize(std::vector<Real>& row) const {
    const Real mean = in_.is_rms ? 0 : mean_of([&](int64_t i) { return row[i]; });
    const Real variance = mean_of([&](int64_t i) { return (row[i] - mean) * (row[i] - mean); });
    const Real deviation = std::sqrt(variance + static_cast<Real>(in_.epsilon));
    for (Real& value : row) value = (value - mean) / deviation;
    return {mean, variance, deviation};
  }

  const Inputs& in_;
  bool is_exact_;
  Sizes leading_, row_shape_;
  int64_t rows_, width_;
};

template <class Body>
auto with_reference(const Inputs& inputs, Precision precision, Body body) {
  if (precision == Precision::kExact) return body(Reference<long double>(inputs, precision));
  if (inputs.x.dtype == kFloat64) return body(Reference<double>(inputs, precision));
  return body(Reference<float>(inputs, precision));
}

}  // namespace

Results reference_norm(const Inputs& inputs, Precision precision) {
  return with_reference(inputs, precision, [](const auto& reference) { return reference.forward(); });
}

Gradients reference_backward(const Inputs& inputs, int32_t parameter_type, Precision precision) {
  return with_reference(inputs, precision, [&](const auto& reference) { return reference.backward(parameter_type); });
}

bool is_kept(double rate, uint64_t seed, uint64_t offset, uint64_t position) {
  const Words counter = {position / 8 & kWord, position / 8 >> 32, offset & kWord, offset >> 32};
  return draw_keeps(philox_block(seed, counter), position % 8, rate);
}

}  // namespace norm_tests
