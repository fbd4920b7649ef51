// The norms, a row at a time: each row is worked on in the statistics type, in scratch. A row that has that type
// is read and written where it lies.
#include "cpu/norm/norm.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/math/overflow_unit.hpp"
#include "core/math/quantize.hpp"
#include "core/math/refined_root.hpp"
#include "cpu/device.hpp"
#include "cpu/fresh_pages.hpp"
#include "cpu/gemm/matrix.hpp"
#include "cpu/norm/scratch.hpp"
#include "cpu/threads/parallel.hpp"

#define HWY_TARGET_INCLUDE "cpu/norm/norm.cpp"
#include "cpu/simd/targets.hpp"
// Only after targets.hpp:
#include "cpu/norm/row_loops_inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace serrate::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kElementsPerItem = 8192;
constexpr int64_t kRecentRows = 16;  // A column's sum over so many rows is taken before it is widened to double.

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
constexpr DType kTypeOf = std::is_same_v<Real, double> ? DType::kFloat64 : DType::kFloat32;

// The elements where they lie, or else widened into `scratch`.
template <class Real>
const Real* read(const void* from, const NormRows& problem, Real* scratch) {
  if (problem.dtype == kTypeOf<Real>) return static_cast<const Real*>(from);
  widen(from, problem.dtype, problem.width, scratch);
  return scratch;
}

// Where to compute a row of `to`, so that store() may have nothing left to do.
template <class Real>
Real* place_for(const StridedRows& to, int64_t row, Real* scratch) {
  return to && to.dtype == kTypeOf<Real> ? to.row<Real>(row) : scratch;
}

template <class Real>
void store(const Real* from, int64_t width, const StridedRows& to, int64_t row) {
  if (to && to.address(row) != from) narrow(from, width, to.address(row), to.dtype);
}

bool is_large(const NormRows& problem) {
  return problem.rows * problem.width * size_of(problem.dtype) >= kFreshResultBytes;
}

int64_t rows_per_item(const NormRows& problem) {
  return ceil_div(is_large(problem) ? kPopulatedBytes / size_of(problem.dtype) : kElementsPerItem, problem.width);
}

// The pages between rows that lie apart are not ours to touch.
void populate(const StridedRows& to, int64_t first, int64_t end, const NormRows& problem) {
  if (!to || !is_large(problem) || to.fold_count != 0 || to.stride != problem.width) return;
  populate_pages(to.address(first), (end - first) * problem.width * size_of(to.dtype));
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

// Returns `to`, which may be `from`.
template <class Real>
const Real* shrink(const Real* from, int64_t width, Real* to) {
  for (int64_t i = 0; i < width; ++i) to[i] = from[i] * kOverflowUnit<Real>;
  return to;
}

// Centring subtracts a rounded mean, and then the rest that its rounding left over.
template <class Real>
struct Spread {
  Real rest;
  double squares;  // Of the centred values.
};

template <class Real>
HWY_INLINE Spread<Real> spread_of(const Real* values, int64_t width, Real rounded_mean, bool is_rms) {
  const auto [offsets, squares] = sums_of<Real>(width, [=](auto at) HWY_ATTR {
    const auto offset = at(values) - at(rounded_mean);
    return std::array{offset, offset * offset};
  });
  if (is_rms) return {0, squares};
  const auto rest = static_cast<Real>(offsets / static_cast<double>(width));
  // Only in a row that is almost constant is the rest large enough for this difference to lose precision.
  const double excess = offsets * rest;
  if (!(64 * excess > squares)) return {rest, squares - excess};
  return {rest, sums_of<Real>(width, [=](auto at) HWY_ATTR {
            const auto centred = at(values) - at(rounded_mean) - at(rest);
            return std::array{centred * centred};
          })[0]};
}

// Returns where the result is: in `to`, which may be `from`, or without dropout in `from`.
template <class Real>
const Real* drop(const Dropout& dropout, int64_t row, int64_t width, const Real* from, Real* to) {
  constexpr int kStep = 24;
  if (!dropout) return from;
  const auto scale = static_cast<Real>(dropout.scale);
  for (int64_t first = 0; first < width; first += kStep) {
    const auto count = static_cast<int>(std::min<int64_t>(kStep, width - first));
    const uint32_t kept = dropout.kept(row * width + first, count);
    for (int i = 0; i < count; ++i) to[first + i] = (kept >> i & 1) != 0 ? from[first + i] * scale : 0;
  }
  return to;
}

void require_ids_in_range(const Launch& launch, const NormProblem& problem) {
  for (int64_t row = 0; row < problem.rows && problem.lookup_count > 0; ++row) {
    for (int i = 0; i < problem.lookup_count; ++i) {
      const int64_t id = problem.lookups[i].id(row);
      if (!problem.lookups[i].holds(id)) report_fault(launch, {bad_id(i), 0, row, id});
    }
  }
}

// Returns the row to normalise: in `values`, or where it lies if it is a single term.
template <class Real>
const Real* load_row(const NormProblem& problem, int64_t row, const Real* x_bias, Real* values, Real* term) {
  const int64_t width = problem.width;
  const Real* sum = problem.x ? read(problem.x.address(row), problem, values) : values;
  const auto add_terms = [&](const Real* terms) {
    for (int64_t i = 0; i < width; ++i) values[i] = sum[i] + terms[i];
    return values;
  };
  for (int i = 0; i < problem.lookup_count; ++i) {
    const Lookup& lookup = problem.lookups[i];
    const int64_t start = lookup.id(row) * lookup.entry_stride * size_of(problem.dtype);
    const void* entry = static_cast<const char*>(lookup.table) + start;
    sum = i == 0 ? read(entry, problem, values) : add_terms(read(entry, problem, term));
  }
  if (problem.x_bias) sum = add_terms(x_bias);
  sum = drop(problem.dropout, row, width, sum, values);
  return problem.residual ? add_terms(read(problem.residual.address(row), problem, term)) : sum;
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
void normalize(const NormProblem& problem, int64_t row, const Real* scale, const Real* bias, const Real* sum,
               Real* values) {
  const int64_t width = problem.width;
  const auto count = static_cast<double>(width);
  Real unit = 1;  // What the values, the pivot and the rest have been multiplied by.
  Real pivot = 0;
  Spread<Real> spread{};
  for (;;) {
    if (!problem.is_rms)
      pivot = static_cast<Real>(sums_of<Real>(width, [=](auto at) HWY_ATTR { return std::array{at(sum)}; })[0] / count);
    spread = spread_of(sum, width, pivot, problem.is_rms);
    if (unit != 1 || (std::isfinite(pivot * pivot) && std::isfinite(spread.squares))) break;
    sum = shrink(sum, width, values);
    unit = kOverflowUnit<Real>;
  }
  const Real rest = spread.rest;
  const double squares = spread.squares;
  const double variance = squares / count;
  // Near zero, the differences were rounded more than the pivot was, and their mean would only add noise.
  if (problem.mean) *problem.mean.row<Real>(row) = (pivot * pivot < variance ? pivot : pivot + rest) / unit;
  if (problem.variance) *problem.variance.row<Real>(row) = static_cast<Real>(variance / unit / unit);
  // A shrunk epsilon may be 0, which only a constant row would notice.
  const double epsilon = squares == 0 ? problem.epsilon : problem.epsilon * unit * unit;
  Real factor = inverse_deviation<Real>(variance, epsilon);
  if constexpr (std::is_same_v<Real, double>) factor = refined_root(factor, squares, count, 1 / count, epsilon);
  Real* out = place_for(problem.out, row, values);
  for_columns<Real>(width, [=](auto at) HWY_ATTR {
    at.put((at(sum) - at(pivot) - at(rest)) * at(factor) * at(scale) + at(bias), out);
  });
  if (problem.out_scales) return store_quantized(problem, row, out);
  store(out, width, problem.out, row);
}

template <class Real>
void forward(const Context& context, const NormProblem& problem, const NormScratch<Real>& scratch) {
  const Real* scale = widen<Real>(problem.scale, problem.width, 1, scratch.parameter(0));
  const Real* bias = widen<Real>(problem.bias, problem.width, -0.0F, scratch.parameter(1));
  const Real* x_bias = widen<Real>(problem.x_bias, problem.width, -0.0F, scratch.parameter(2));
  const int64_t step = rows_per_item(problem);
  parallel_for(context, ceil_div(problem.rows, step), [&](int64_t item, int thread) {
    const int64_t first = item * step, end = std::min(first + step, problem.rows);
    populate(problem.sum, first, end, problem);
    populate(problem.out, first, end, problem);
    Real* values = scratch.row(thread, 0);
    for (int64_t row = first; row < end; ++row) {
      fetch_next(problem.x, row, problem);
      fetch_next(problem.residual, row, problem);
      const Real* sum = load_row(problem, row, x_bias, values, scratch.row(thread, 1));
      store(sum, problem.width, problem.sum, row);
      if (problem.out) normalize(problem, row, scale, bias, sum, values);
    }
  });
}

// A part's sums over its last few rows, for each of the problem's column sums.
template <class Real>
using RecentSums = std::array<Real*, NormBackwardProblem::kColumnSums>;

template <class Real>
void backward_row(const NormBackwardProblem& problem, int64_t row, const NormScratch<Real>& scratch, int64_t part,
                  const RecentSums<Real>& sums) {
  const int64_t width = problem.width;
  const Real* scale = scratch.parameter(0);
  Real* values = scratch.row(part, 0);
  Real* grad = scratch.row(part, 1);
  fetch_next(problem.x, row, problem);
  const Real* x = read(problem.x.address(row), problem, values);
  const Real* grad_out = read(problem.grad_out.address(row), problem, grad);
  double variance = *problem.variance.row<Real>(row);
  const bool has_overflowed = std::isinf(variance);
  const Real shrinkage = has_overflowed ? kOverflowUnit<Real> : 1;
  if (has_overflowed) x = shrink(x, width, values);
  const Real mean = problem.is_rms ? 0 : *problem.mean.row<Real>(row) * shrinkage;
  const double share = 1 / static_cast<double>(width);
  if (has_overflowed)
    variance = std::max<double>(spread_of(x, width, mean, problem.is_rms).squares * share, kLeastShrunkVariance<Real>);
  const Real factor = inverse_deviation<Real>(variance, problem.epsilon * shrinkage * shrinkage);
  const auto [offsets, grads, products] = sums_of<Real>(width, [=](auto at) HWY_ATTR {
    const auto offset = (at(x) - at(mean)) * at(factor), scaled = at(grad_out) * at(scale);
    return std::array{offset, scaled, scaled * offset};
  });
  fetch_next(problem.grad_out, row, problem);  // Apart from x's, so that the processor can take both bursts.
  // What the mean's rounding left in each offset.
  const auto rest = static_cast<Real>(problem.is_rms ? 0 : offsets * share);
  const auto level = static_cast<Real>(problem.is_rms ? 0 : grads * share);
  const auto slope = static_cast<Real>(products * share - static_cast<double>(rest) * level);
  // grad_x may be grad_sum, which is yet to be read.
  Real* result = problem.grad_sum ? grad : place_for(problem.grad_x, row, grad);
  for_columns<Real>(width, [=, of_scale = sums[0], of_bias = sums[1]](auto at) HWY_ATTR {
    const auto normalized = (at(x) - at(mean)) * at(factor) - at(rest), upstream = at(grad_out);
    if (of_scale != nullptr) at.put(at(of_scale) + upstream * normalized, of_scale);
    if (of_bias != nullptr) at.put(at(of_bias) + upstream, of_bias);
    at.put(at(factor * shrinkage) * (upstream * at(scale) - at(level) - normalized * at(slope)), result);
  });
  if (problem.grad_sum) add(result, read(problem.grad_sum.address(row), problem, values), width);
  store(result, width, problem.grad_residual, row);
  drop(problem.dropout, row, width, result, result);
  store(result, width, problem.grad_x, row);
  if (sums[2] != nullptr) add(sums[2], result, width);
}

template <class Real>
void backward(const Context& context, const NormBackwardProblem& problem, const NormPlan& plan,
              const NormScratch<Real>& scratch) {
  const int64_t width = problem.width;
  const int64_t parts = busy_threads(context, problem);
  widen<Real>(problem.scale, width, 1, scratch.parameter(0));
  parallel_for(context, parts, [&](int64_t part, int) {
    const auto total = [&](int i) { return static_cast<double*>(plan.column_sums[i]) + part * width; };
    RecentSums<Real> recent{};
    for (int i = 0; i < NormBackwardProblem::kColumnSums; ++i) {
      if (!problem.column_sum(i)) continue;
      recent[i] = scratch.row(part, kNormRowsPerThread + i);
      std::fill_n(recent[i], width, Real{0});
      std::fill_n(total(i), width, 0.0);
    }
    const int64_t share = ceil_div(problem.rows, parts), step = rows_per_item(problem);
    const int64_t part_end = std::min((part + 1) * share, problem.rows);
    for (int64_t first = part * share; first < part_end; first += step) {
      const int64_t end = std::min(first + step, part_end);
      populate(problem.grad_residual, first, end, problem);
      populate(problem.grad_x, first, end, problem);
      for (int64_t row = first; row < end; ++row) {
        backward_row(problem, row, scratch, part, recent);
        if ((row + 1) % kRecentRows != 0 && row + 1 != part_end) continue;
        for (int i = 0; i < NormBackwardProblem::kColumnSums; ++i) {
          if (recent[i] == nullptr) continue;
          add(total(i), recent[i], width);
          std::fill_n(recent[i], width, Real{0});
        }
      }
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

void norm(const Launch& launch, const NormProblem& problem, const NormPlan& plan) {
  require_ids_in_range(launch, problem);
  if (problem.dtype == DType::kFloat64)
    return forward<double>(launch.context, problem, {problem, plan, kNormRowsPerThread});
  forward<float>(launch.context, problem, {problem, plan, kNormRowsPerThread});
}

void norm_backward(const Launch& launch, const NormBackwardProblem& problem, const NormPlan& plan) {
  if (problem.dtype == DType::kFloat64)
    return backward<double>(launch.context, problem, plan, {problem, plan, kNormBackwardRowsPerThread});
  backward<float>(launch.context, problem, plan, {problem, plan, kNormBackwardRowsPerThread});
}

}  // namespace
}  // namespace serrate::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::cpu {

NormPlan plan_norm(const Context& context, const NormRows& problem, Arena& arena) {
  return {arena.take<char>(norm_scratch_bytes(context, problem, kNormRowsPerThread))};
}

void norm(const Launch& launch, const NormProblem& problem, const NormPlan& plan) {
  SERRATE_SIMD(norm)(launch, problem, plan);
}

NormPlan plan_norm_backward(const Context& context, const NormBackwardProblem& problem, Arena& arena) {
  NormPlan plan{arena.take<char>(norm_scratch_bytes(context, problem, kNormBackwardRowsPerThread))};
  const int64_t parts = busy_threads(context, problem);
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
