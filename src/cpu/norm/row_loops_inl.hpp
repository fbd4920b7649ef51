// Loops and precise sums over a row of floats or doubles. Read once for each instruction set.
#if defined(SERRATE_ROW_LOOPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SERRATE_ROW_LOOPS_INL
#undef SERRATE_ROW_LOOPS_INL
#else
#define SERRATE_ROW_LOOPS_INL
#endif

#include <array>
#include <cmath>
#include <utility>

#include "cpu/simd/vector_inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace serrate::cpu::HWY_NAMESPACE {

// A vector's columns in a row. Called with a row, it loads them, and with a number, it repeats that.
template <class Tag>
struct Columns {
  using Real = hn::TFromD<Tag>;
  int64_t first;

  HWY_INLINE hn::Vec<Tag> operator()(const Real* row) const { return hn::LoadU(Tag{}, row + first); }
  HWY_INLINE hn::Vec<Tag> operator()(Real value) const { return hn::Set(Tag{}, value); }
  HWY_INLINE void put(hn::Vec<Tag> values, Real* row) const { hn::StoreU(values, Tag{}, row + first); }
};

template <class Real>
using WholeColumns = Columns<hn::ScalableTag<Real>>;
template <class Real>
using OneColumn = Columns<hn::CappedTag<Real, 1>>;
template <class Real>
inline constexpr int64_t kWholeColumns = hn::MaxLanes(hn::ScalableTag<Real>{});

// Calls visit(columns) for whole vectors, and then for each column that is left.
template <class Real, class Visit>
HWY_INLINE void for_columns(int64_t width, Visit visit) {
  int64_t i = 0;
  for (; i + kWholeColumns<Real> <= width; i += kWholeColumns<Real>) visit(WholeColumns<Real>{i});
  for (; i < width; ++i) visit(OneColumn<Real>{i});
}

// A sum that is more precise than its terms. With no wider type to sum in, it keeps what each addition loses.
template <class Real>
class Total {
 public:
  HWY_INLINE void add(Real term) {
    const double sum = sum_ + term;
    if constexpr (std::is_same_v<Real, double>) lost_ += (sum_ - (sum - (sum - sum_))) + (term - (sum - sum_));
    sum_ = sum;
  }

  HWY_INLINE void add_lanes(hn::Vec<hn::ScalableTag<Real>> lanes) {
    const hn::ScalableTag<Real> tag;
    if constexpr (std::is_same_v<Real, double>) {
      double terms[kWholeColumns<Real>];
      hn::StoreU(lanes, tag, terms);
      for (const double term : terms) add(term);
    } else {
      add(hn::GetLane(hn::SumOfLanes(tag, lanes)));
    }
  }

  HWY_INLINE double value() const { return std::is_same_v<Real, double> && std::isfinite(lost_) ? sum_ + lost_ : sum_; }

 private:
  double sum_ = 0;
  double lost_ = 0;
};

template <class Real, class Terms, size_t... kWhich>
HWY_INLINE auto sums_of(int64_t width, Terms terms, std::index_sequence<kWhich...>) {
  constexpr int64_t kStep = kWholeColumns<Real>, kRun = 32 * kStep;
  std::array<Total<Real>, sizeof...(kWhich)> totals;
  int64_t i = 0;
  while (i + kStep <= width) {
    const int64_t end = std::min(i + kRun, width);
    std::array even{(static_cast<void>(kWhich), hn::Zero(hn::ScalableTag<Real>{}))...};
    auto odd = even;
    const auto add_to = [&](auto& sums) HWY_ATTR {
      const auto next = terms(WholeColumns<Real>{i});
      ((sums[kWhich] += next[kWhich]), ...);
      i += kStep;
    };
    while (i + 2 * kStep <= end) {
      add_to(even);
      add_to(odd);
    }
    if (i + kStep <= end) add_to(even);
    (totals[kWhich].add_lanes(even[kWhich] + odd[kWhich]), ...);
  }
  for (; i < width; ++i) {
    const auto next = terms(OneColumn<Real>{i});
    (totals[kWhich].add(hn::GetLane(next[kWhich])), ...);
  }
  return std::array{totals[kWhich].value()...};
}

// The sum of each vector in the array terms(columns). Short runs are summed in vector lanes and the runs in a Total, so
// width adds no error.
template <class Real, class Terms>
HWY_INLINE auto sums_of(int64_t width, Terms terms) {
  return sums_of<Real>(width, terms, std::make_index_sequence<std::tuple_size_v<decltype(terms(OneColumn<Real>{}))>>{});
}

}  // namespace serrate::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
