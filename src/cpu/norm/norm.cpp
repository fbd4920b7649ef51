// The norms, a row at a time: each row is widened to the statistics type, worked on in scratch, and stored.
#include "cpu/norm/norm.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/math/overflow_unit.hpp"
#include "core/math/quantize.hpp"
#include "core/math/refined_root.hpp"
#include "cpu/device.hpp"
#include "cpu/gemm/matrix.hpp"
#include "cpu/threads/parallel.hpp"

#define HWY_TARGET_INCLUDE "cpu/norm/norm.cpp"
#include "cpu/simd/targets.hpp"
// Only after targets.hpp:
#include "cpu/simd/vector_inl.hpp"

// The loops are plain, and the compiler vectorises them for each instruction set.
HWY_BEFORE_NAMESPACE();
namespace serrate::cpu::HWY_NAMESPACE {
namespace {

// Rows of scratch: the parameters come first, then those of each thread.
constexpr int kParameterRows = 3;
constexpr int kRowsPerThread = 2;
constexpr int64_t kElementsPerItem = 8192;

int64_t busy_threads(const Context& context, const NormRows& problem) {
  return std::min<int64_t>(context.processors(), problem.rows);
}

int64_t scratch_stride(const NormRows& problem) { return round_up<int64_t>(problem.width, 32); }

template <class Real>
struct Scratch {
  Real* data;
  int64_t stride;

  Real* parameter(int index) const { return data + index * stride; }
  Real* row(int64_t thread, int index) const {
    return parameter(kParameterRows) + (thread * kRowsPerThread + index) * stride;
  }
};

void widen(const void* from, DType dtype, int64_t count, float* to) { to_floats(from, dtype, count, to); }
void widen(const void* from, DType, int64_t count, double* to) {
  std::copy_n(static_cast<const double*>(from), count, to);
}
void narrow(const float* from, int64_t count, void* to, DType dtype) { from_floats(from, count, to, dtype); }
void narrow(const double* from, int64_t count, void* to, DType) { std::copy_n(from, count, static_cast<double*>(to)); }

// `absent` leaves every value as it is: 1 for a factor, -0 for a term.
template <class Real>
const Real* widen(const NormParameter& parameter, int64_t width, Real absent, Real* to) {
  if (parameter) {
    widen(parameter.data, parameter.dtype, width, to);
  } else {
    std::fill_n(to, width, absent);
  }
  return to;
}

template <class Real>
void store(const Real* from, int64_t width, const StridedRows& to, int64_t row) {
  if (to) narrow(from, width, to.address(row), to.dtype);
}

// A row is worked on in scratch, and meanwhile the memory would be idle.
void fetch_next(const StridedRows& rows, int64_t row, const NormRows& problem) {
  if (!rows || row + 1 == problem.rows) return;
  prefetch_rows({rows.address(row + 1), problem.dtype, 0}, 1, std::min(problem.width, kElementsPerItem));
}

template <class Real, class Term>
void add(Real* to, const Term* terms, int64_t width) {
  for (int64_t i = 0; i < width; ++i) to[i] += terms[i];
}

// A float64 sum that is more precise than its terms: of float64 ones, it keeps what each addition loses.
template <class Real>
class Total {
 public:
  void add(Real term) {
    const double sum = sum_ + term;
    if constexpr (std::is_same_v<Real, double>) lost_ += (sum_ - (sum - (sum - sum_))) + (term - (sum - sum_));
    sum_ = sum;
  }
  double value() const { return std::isfinite(lost_) ? sum_ + lost_ : sum_; }

 private:
  double sum_ = 0;
  double lost_ = 0;
};

// The sum of term(i). Short runs are summed in vector lanes and the runs in a Total, so width adds no error.
template <class Term>
double sum_of(int64_t width, Term term) {
  constexpr int64_t kLanes = 16;
  constexpr int64_t kRun = 16 * kLanes;
  Total<decltype(term(0))> total;
  const int64_t whole = width / kLanes * kLanes;
  for (int64_t first = 0; first < whole; first += kRun) {
    decltype(term(0)) lanes[kLanes] = {};
    for (int64_t i = first; i < std::min(first + kRun, whole); i += kLanes) {
#pragma omp simd
      for (int64_t lane = 0; lane < kLanes; ++lane) lanes[lane] += term(i + lane);
    }
    for (int64_t lane = 0; lane < kLanes / 2; ++lane) total.add(lanes[lane] + lanes[lane + kLanes / 2]);
  }
  for (int64_t i = whole; i < width; ++i) total.add(term(i));
  return total.value();
}

template <class Term>
double mean_of(int64_t width, Term term) {
  return sum_of(width, term) / static_cast<double>(width);
}

template <class Real>
double sum_of_squares(const Real* values, int64_t width) {
  return sum_of(width, [=](int64_t i) { return values[i] * values[i]; });
}

// Returns the factor.
template <class Real>
Real shrink(Real* values, int64_t width) {
  for (int64_t i = 0; i < width; ++i) values[i] *= kOverflowUnit<Real>;
  return kOverflowUnit<Real>;
}

// Subtracts a rounded mean and then what its rounding left over, which it returns.
template <class Real>
Real centre(Real* values, int64_t width, Real rounded_mean) {
  const auto rest = static_cast<Real>(mean_of(width, [=](int64_t i) { return values[i] - rounded_mean; }));
  for (int64_t i = 0; i < width; ++i) values[i] = values[i] - rounded_mean - rest;
  return rest;
}

template <class Real>
void drop(const Dropout& dropout, int64_t row, int64_t width, Real* values) {
  constexpr int kStep = 24;
  if (!dropout) return;
  const auto scale = static_cast<Real>(dropout.scale);
  for (int64_t first = 0; first < width; first += kStep) {
    const auto count = static_cast<int>(std::min<int64_t>(kStep, width - first));
    const uint32_t kept = dropout.kept(row * width + first, count);
    for (int i = 0; i < count; ++i) values[first + i] = (kept >> i & 1) != 0 ? values[first + i] * scale : 0;
  }
}

void require_ids_in_range(const Launch& launch, const NormProblem& problem) {
  for (int64_t row = 0; row < problem.rows && problem.lookup_count > 0; ++row) {
    for (int i = 0; i < problem.lookup_count; ++i) {
      const int64_t id = problem.lookups[i].id(row);
      if (!problem.lookups[i].holds(id)) report_fault(launch, {bad_id(i), 0, row, id});
    }
  }
}

template <class Real>
void load_row(const NormProblem& problem, int64_t row, const Real* x_bias, Real* values, Real* term) {
  const int64_t width = problem.width;
  for (int i = 0; i < problem.lookup_count; ++i) {
    const Lookup& lookup = problem.lookups[i];
    const int64_t start = lookup.id(row) * lookup.entry_stride * size_of(problem.dtype);
    widen(static_cast<const char*>(lookup.table) + start, problem.dtype, width, i == 0 ? values : term);
    if (i > 0) add(values, term, width);
  }
  if (problem.x) widen(problem.x.address(row), problem.dtype, width, values);
  if (problem.x_bias) add(values, x_bias, width);
  drop(problem.dropout, row, width, values);
  if (problem.residual) {
    widen(problem.residual.address(row), problem.dtype, width, term);
    add(values, term, width);
  }
}

template <class Real>
void store_quantized(const NormProblem& problem, int64_t row, const Real* values) {
  float largest = 0;
  for (int64_t i = 0; i < problem.width; ++i) {
    const float size = std::fabs(static_cast<float>(values[i]));
    if (size > largest || std::isnan(size)) largest = size;
  }
  const float scale = quantize_scale(largest);
  *problem.out_scales.row<float>(row) = scale;
  auto* out = problem.out.row<int8_t>(row);
  for (int64_t i = 0; i < problem.width; ++i) out[i] = quantize(static_cast<float>(values[i]), scale);
}

template <class Real>
Real inverse_deviation(double variance, double epsilon) {
  return static_cast<Real>(1 / std::sqrt(variance + epsilon));
}

template <class Real>
void normalize(const NormProblem& problem, int64_t row, const Real* scale, const Real* bias, Real* values) {
  const int64_t width = problem.width;
  const auto count = static_cast<double>(width);
  const auto find_pivot = [&] { return static_cast<Real>(mean_of(width, [=](int64_t i) { return values[i]; })); };
  Real unit = 1;  // What the values, the pivot and the rest have been multiplied by.
  Real pivot = problem.is_rms ? 0 : find_pivot();
  if (!std::isfinite(pivot * pivot)) {
    unit = shrink(values, width);
    pivot = find_pivot();
  }
  Real rest = problem.is_rms ? 0 : centre(values, width, pivot);
  double squares = sum_of_squares(values, width);
  if (std::isinf(squares) && unit == 1) {
    unit = shrink(values, width);
    pivot *= unit;
    rest *= unit;
    squares = sum_of_squares(values, width);
  }
  const double variance = squares / count;
  // Near zero, the differences were rounded more than the pivot was, and their mean would only add noise.
  if (problem.mean) *problem.mean.row<Real>(row) = (pivot * pivot < variance ? pivot : pivot + rest) / unit;
  if (problem.variance) *problem.variance.row<Real>(row) = static_cast<Real>(variance / unit / unit);
  // A shrunk epsilon may be 0, which only a constant row would notice.
  const double epsilon = squares == 0 ? problem.epsilon : problem.epsilon * unit * unit;
  Real factor = inverse_deviation<Real>(variance, epsilon);
  if constexpr (std::is_same_v<Real, double>) factor = refined_root(factor, squares, count, 1 / count, epsilon);
  for (int64_t i = 0; i < width; ++i) values[i] = values[i] * factor * scale[i] + bias[i];
  if (problem.out_scales) return store_quantized(problem, row, values);
  store(values, width, problem.out, row);
}

template <class Real>
void forward(const Context& context, const NormProblem& problem, const Scratch<Real>& scratch) {
  const Real* scale = widen<Real>(problem.scale, problem.width, 1, scratch.parameter(0));
  const Real* bias = widen<Real>(problem.bias, problem.width, -0.0F, scratch.parameter(1));
  const Real* x_bias = widen<Real>(problem.x_bias, problem.width, -0.0F, scratch.parameter(2));
  const int64_t rows_per_item = ceil_div(kElementsPerItem, problem.width);
  parallel_for(context, ceil_div(problem.rows, rows_per_item), [&](int64_t item, int thread) {
    Real* values = scratch.row(thread, 0);
    for (int64_t row = item * rows_per_item; row < std::min((item + 1) * rows_per_item, problem.rows); ++row) {
      fetch_next(problem.x, row, problem);
      fetch_next(problem.residual, row, problem);
      load_row(problem, row, x_bias, values, scratch.row(thread, 1));
      store(values, problem.width, problem.sum, row);
      if (problem.out) normalize(problem, row, scale, bias, values);
    }
  });
}

// The part's own share of each column sum, or null.
using ColumnSums = std::array<double*, NormBackwardProblem::kColumnSums>;

template <class Real>
void backward_row(const NormBackwardProblem& problem, int64_t row, const Scratch<Real>& scratch, int64_t part,
                  const ColumnSums& sums) {
  const int64_t width = problem.width;
  const Real* scale = scratch.parameter(0);
  Real* unit = scratch.row(part, 0);
  Real* grad = scratch.row(part, 1);
  fetch_next(problem.x, row, problem);
  fetch_next(problem.grad_out, row, problem);
  widen(problem.x.address(row), problem.dtype, width, unit);
  widen(problem.grad_out.address(row), problem.dtype, width, grad);
  double variance = *problem.variance.row<Real>(row);
  const bool has_overflowed = std::isinf(variance);
  const Real shrinkage = has_overflowed ? shrink(unit, width) : 1;
  if (!problem.is_rms) centre(unit, width, *problem.mean.row<Real>(row) * shrinkage);
  if (has_overflowed) {
    variance = std::max<double>(sum_of_squares(unit, width) / static_cast<double>(width), kLeastShrunkVariance<Real>);
  }
  Real factor = inverse_deviation<Real>(variance, problem.epsilon * shrinkage * shrinkage);
  for (int64_t i = 0; i < width; ++i) unit[i] *= factor;
  factor *= shrinkage;
  for (int64_t i = 0; i < width && sums[0] != nullptr; ++i) sums[0][i] += grad[i] * unit[i];
  if (sums[1] != nullptr) add(sums[1], grad, width);
  for (int64_t i = 0; i < width; ++i) grad[i] *= scale[i];
  const auto level = static_cast<Real>(problem.is_rms ? 0 : mean_of(width, [=](int64_t i) { return grad[i]; }));
  const auto slope = static_cast<Real>(mean_of(width, [=](int64_t i) { return grad[i] * unit[i]; }));
  for (int64_t i = 0; i < width; ++i) grad[i] = factor * (grad[i] - level - unit[i] * slope);
  if (problem.grad_sum) {
    widen(problem.grad_sum.address(row), problem.dtype, width, unit);
    add(grad, unit, width);
  }
  store(grad, width, problem.grad_residual, row);
  drop(problem.dropout, row, width, grad);
  store(grad, width, problem.grad_x, row);
  if (sums[2] != nullptr) add(sums[2], grad, width);
}

template <class Real>
void backward(const Context& context, const NormBackwardProblem& problem, const NormPlan& plan,
              const Scratch<Real>& scratch) {
  const int64_t width = problem.width;
  const int64_t parts = busy_threads(context, problem);
  widen<Real>(problem.scale, width, 1, scratch.parameter(0));
  parallel_for(context, parts, [&](int64_t part, int) {
    ColumnSums sums{};
    for (int i = 0; i < NormBackwardProblem::kColumnSums; ++i) {
      if (!problem.column_sum(i)) continue;
      sums[i] = static_cast<double*>(plan.column_sums[i]) + part * width;
      std::fill_n(sums[i], width, 0.0);
    }
    const int64_t share = ceil_div(problem.rows, parts);
    for (int64_t row = part * share; row < std::min((part + 1) * share, problem.rows); ++row) {
      backward_row(problem, row, scratch, part, sums);
    }
  });
  for (int i = 0; i < NormBackwardProblem::kColumnSums; ++i) {
    const NormParameter& gradient = problem.column_sum(i);
    if (!gradient) continue;
    Real* totals = scratch.parameter(0);
    for (int64_t column = 0; column < width; ++column) {
      double total = 0;
      for (int64_t part = 0; part < parts; ++part)
        total += static_cast<double*>(plan.column_sums[i])[part * width + column];
      totals[column] = static_cast<Real>(total);
    }
    narrow(totals, width, gradient.data, gradient.dtype);
  }
}

template <class Real>
Scratch<Real> scratch_of(const NormRows& problem, const NormPlan& plan) {
  return {static_cast<Real*>(plan.row_scratch), scratch_stride(problem)};
}

int64_t scratch_bytes(const Context& context, const NormRows& problem) {
  const int64_t rows = kParameterRows + kRowsPerThread * busy_threads(context, problem);
  return rows * scratch_stride(problem) * size_of(statistics_type(problem.dtype));
}

void norm(const Launch& launch, const NormProblem& problem, const NormPlan& plan) {
  require_ids_in_range(launch, problem);
  if (problem.dtype == DType::kFloat64) return forward(launch.context, problem, scratch_of<double>(problem, plan));
  forward(launch.context, problem, scratch_of<float>(problem, plan));
}

void norm_backward(const Launch& launch, const NormBackwardProblem& problem, const NormPlan& plan) {
  if (problem.dtype == DType::kFloat64)
    return backward(launch.context, problem, plan, scratch_of<double>(problem, plan));
  backward(launch.context, problem, plan, scratch_of<float>(problem, plan));
}

}  // namespace
}  // namespace serrate::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::cpu {

NormPlan plan_norm(const Context& context, const NormRows& problem, Arena& arena) {
  return {arena.take<char>(SERRATE_SIMD(scratch_bytes)(context, problem))};
}

void norm(const Launch& launch, const NormProblem& problem, const NormPlan& plan) {
  SERRATE_SIMD(norm)(launch, problem, plan);
}

NormPlan plan_norm_backward(const Context& context, const NormBackwardProblem& problem, Arena& arena) {
  NormPlan plan = plan_norm(context, problem, arena);
  const int64_t parts = SERRATE_SIMD(busy_threads)(context, problem);
  for (int i = 0; i < NormBackwardProblem::kColumnSums; ++i) {
    if (problem.column_sum(i)) plan.column_sums[i] = arena.take<double>(parts * problem.width);
  }
  return plan;
}

void norm_backward(const Launch& launch, const NormBackwardProblem& problem, const NormPlan& plan) {
  SERRATE_SIMD(norm_backward)(launch, problem, plan);
}

}  // namespace serrate::cpu
#endif
