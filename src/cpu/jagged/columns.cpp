// Softmax, reductions and their gradients. Each gathers statistics down a segment's columns, then writes results.
// A segment of several parts takes three passes: each part gathers, the first merges all in order, and each writes.
#include <cmath>
#include <limits>

#include "cpu/elementwise/activation.hpp"
#include "cpu/jagged/jagged.hpp"
#include "cpu/jagged/row_block.hpp"
#include "cpu/jagged/segments.hpp"

namespace serrate::cpu {
namespace {

using enum ColumnOperation;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// One column's share of a slot.
struct Statistic {
  double peak;
  double total;  // A sum of the values, of e^(value - peak), of gradient * softmax, or of the ties with the peak.
};

// NaN is greater than every number, and ties with itself.
template <class Real>
Real greatest(Real a, Real b) {
  return b > a || std::isnan(b) ? b : a;
}

template <class Real>
bool ties(Real a, Real b) {
  return a == b || (std::isnan(a) && std::isnan(b));
}

// One strip of one part.
template <class Real>
class Columns {
 public:
  Columns(const ColumnProblem& problem, const SummingPlan& plan, const Part& part)
      : x_(Strip(part.strip, problem.width).columns),
        y_(Strip(part.strip, problem.width).columns),
        problem_(problem),
        plan_(plan),
        part_(part),
        strip_(part.strip, problem.width) {
    std::fill_n(peaks_, strip_.columns, static_cast<Real>(-kInfinity));
    std::fill_n(totals_, strip_.columns, 0.0);
  }

  void gather() {
    const ColumnOperation operation = problem_.operation;
    if (operation == kMax || operation == kMaxBackward || operation == kSoftmax) {
      scan([&] { for_each_value([&](Real& x, int64_t column) { peaks_[column] = greatest(peaks_[column], x); }); });
    }
    if (operation == kMax || operation == kSumBackward || operation == kMeanBackward) return;
    scan([&] {
      if (operation == kSoftmax) weigh();
      if (operation == kMaxBackward) mark_ties();
      if (operation == kSoftmaxBackward) multiply_by_softmax();
      for_each_value([&](Real& x, int64_t column) { totals_[column] += x; });
    });
  }

  void save() const {
    Statistic* slot = slot_at(part_.position);
    for (int64_t column = 0; column < strip_.columns; ++column) slot[column] = {peaks_[column], totals_[column]};
  }

  // Takes in the statistics that the part at `position` saved.
  void merge(int64_t position) {
    const Statistic* slot = slot_at(position);
    for (int64_t column = 0; column < strip_.columns; ++column) {
      const auto peak = greatest<double>(peaks_[column], slot[column].peak);
      totals_[column] = rebased({peaks_[column], totals_[column]}, peak) + rebased(slot[column], peak);
      peaks_[column] = static_cast<Real>(peak);
    }
  }

  void write() {
    switch (problem_.operation) {
      case kSum:
      case kMean:
      case kMax:
        return write_summary();
      case kSoftmax:
        return write_softmax();
      case kSoftmaxBackward:
        return write_softmax_gradient();
      case kSumBackward:
      case kMeanBackward:
      case kMaxBackward:
        return spread_gradient();
    }
  }

 private:
  Statistic* slot_at(int64_t position) const {
    return reinterpret_cast<Statistic*>(plan_.slots) + plan_.parts.slot(part_.segment, position) * problem_.width +
           strip_.first;
  }

  // The total that `statistic` would have had with this peak.
  double rebased(const Statistic& statistic, double peak) const {
    if (ties(statistic.peak, peak)) return statistic.total;
    return problem_.operation == kSoftmax ? statistic.total * std::exp(statistic.peak - peak) : 0;
  }

  Matrix block_of(const Rows& rows) const { return part_rows(rows, problem_.dtype, part_).from(row_, strip_.first); }
  Matrix summary() const { return summary_row(problem_.summary, problem_.dtype, part_).from(0, strip_.first); }

  // Calls body() with each block of x in x_.
  template <class Body>
  void scan(const Body& body) {
    x_.for_each(part_.rows, [&](int64_t row, int64_t rows) {
      row_ = row;
      x_.load(block_of(problem_.x), rows);
      body();
    });
  }

  template <class Body>
  void for_each_value(const Body& body) {
    const int64_t columns = strip_.columns;
    for (int64_t row = 0; row < x_.rows(); ++row) {
      Real* values = x_.row(row);
#pragma omp simd
      for (int64_t column = 0; column < columns; ++column) body(values[column], column);
    }
  }

  // x = e^(x - peak), and 0 in a column of only -inf.
  void weigh() {
    for_each_value(
        [&](Real& x, int64_t column) { x -= std::max(peaks_[column], std::numeric_limits<Real>::lowest()); });
    exponentiate(x_.data(), x_.size());
  }

  void mark_ties() {
    for_each_value([&](Real& x, int64_t column) { x = ties(x, peaks_[column]) ? 1 : 0; });
  }

  void multiply_by_softmax() {
    y_.load(block_of(problem_.y), x_.rows());
    x_.multiply(y_);
  }

  void write_summary() {
    if (part_.position > 0) return;
    x_.clear(1);
    const double divisor = problem_.operation == kMean ? static_cast<double>(part_.segment.used) : 1;
    if (part_.segment.used > 0) {
      for_each_value([&](Real& x, int64_t column) {
        x = problem_.operation == kMax ? peaks_[column] : static_cast<Real>(totals_[column] / divisor);
      });
    }
    x_.store(summary());
  }

  void write_softmax() {
    // A total is at least 1, unless its weights are all 0.
    for (int64_t column = 0; column < strip_.columns; ++column) {
      factors_[column] = static_cast<Real>(std::max(totals_[column], 1.0));
    }
    scan([&] {
      weigh();
      for_each_value([&](Real& x, int64_t column) { x /= factors_[column]; });
      x_.store(block_of(problem_.out));
    });
  }

  void write_softmax_gradient() {
    scan([&] {
      for_each_value([&](Real& x, int64_t column) { x = static_cast<Real>(x - totals_[column]); });
      multiply_by_softmax();
      x_.store(block_of(problem_.out));
    });
  }

  void spread_gradient() {
    if (part_.rows == 0) return;
    const double rows = problem_.operation == kMeanBackward ? static_cast<double>(part_.segment.used) : 1;
    x_.load(summary(), 1);
    for_each_value([&](Real& x, int64_t column) {
      factors_[column] = static_cast<Real>(x / (problem_.operation == kMaxBackward ? totals_[column] : rows));
    });
    if (problem_.operation == kMaxBackward) {
      return scan([&] {
        for_each_value([&](Real& x, int64_t column) { x = ties(x, peaks_[column]) ? factors_[column] : 0; });
        x_.store(block_of(problem_.out));
      });
    }
    const Matrix repeated(factors_, sum_type(problem_.dtype), 0);
    x_.for_each(part_.rows, [&](int64_t row, int64_t count) {
      x_.load(repeated, count);
      x_.store(block_of(problem_.out).from(row));
    });
  }

  RowBlock<Real> x_;
  RowBlock<Real> y_;
  Real peaks_[kStripColumns];
  Real factors_[kStripColumns];
  double totals_[kStripColumns];
  const ColumnProblem& problem_;
  const SummingPlan& plan_;
  const Part& part_;
  Strip strip_;
  int64_t row_ = 0;  // Of the block in x_, within the part.
};

template <class Real>
void run(const Context& context, const ColumnProblem& problem, const SummingPlan& plan) {
  const auto for_each_part = [&](const auto& body) {
    return plan.parts.run(context, problem.segments, kUsedRows, Strip::count(problem.width), body);
  };
  const bool has_slots = for_each_part([&](const Part& part) {
    Columns<Real> columns(problem, plan, part);
    columns.gather();
    part.is_whole ? columns.write() : columns.save();
  });
  if (!has_slots) return;
  for_each_part([&](const Part& part) {
    if (!part.leads_others()) return;
    Columns<Real> columns(problem, plan, part);
    for (int64_t position = 0; position < part.segment.used; position += part.rows) columns.merge(position);
    columns.save();
  });
  for_each_part([&](const Part& part) {
    if (part.is_whole) return;
    Columns<Real> columns(problem, plan, part);
    columns.merge(0);
    columns.write();
  });
}

}  // namespace

SummingPlan plan_jagged(const Context&, const ColumnProblem& problem, Arena& arena) {
  const int64_t slot_bytes = problem.width * int64_t{sizeof(Statistic)};
  const Parts parts = Parts::for_summing(problem.segments, slot_bytes, arena);
  return {parts, arena.take<char>(parts.slots(problem.segments) * slot_bytes)};
}

void jagged(const Launch& launch, const ColumnProblem& problem, const SummingPlan& plan) {
  check_offsets(launch, problem.segments);
  if (problem.has_no_output()) return;
  if (problem.out.data != nullptr) {
    zero_unused_rows(launch.context, problem.segments, problem.out, problem.dtype, problem.width);
  }
  (problem.dtype == DType::kFloat64 ? run<double> : run<float>)(launch.context, problem, plan);
}

}  // namespace serrate::cpu
