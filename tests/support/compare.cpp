#include "support/compare.hpp"

#include <algorithm>
#include <cmath>

namespace harness {
namespace {

// `excess(i)` is positive where element i is wrong, and greatest where it is worst.
template <class Excess>
Verdict compare(const Array& found, const Array& wanted, const std::string& rule, Excess excess) {
  if (found.shape != wanted.shape || found.size() != wanted.size()) {
    return {text("found shape %s, wanted %s", list_text(found.shape).c_str(), list_text(wanted.shape).c_str())};
  }
  int64_t wrong = 0;
  int64_t first = 0;
  int64_t worst = 0;
  for (int64_t i = 0; i < found.size(); ++i) {
    if (excess(i) <= 0) continue;
    if (wrong++ == 0) first = worst = i;
    if (excess(i) > excess(worst)) worst = i;
  }
  if (wrong == 0) return {};
  return {text("%ld wrong in %s %s (%s), first at %s, worst at %s: found %.9g, wanted %.9g", wrong,
               dtype_name(found.dtype), list_text(found.shape).c_str(), rule.c_str(),
               list_text(coordinates(found.shape, first)).c_str(), list_text(coordinates(found.shape, worst)).c_str(),
               found[worst], wanted[worst])};
}

}  // namespace

double distance(double found, double wanted) {
  if (found == wanted || (std::isnan(found) && std::isnan(wanted))) return 0;
  return std::isfinite(found) && std::isfinite(wanted) ? std::abs(found - wanted) : kInfinity;
}

Verdict is_accurate(const Array& found, const Array& exact, const Array& plain, double factor) {
  if (plain.size() != exact.size()) return {"the plain and exact results differ in size"};
  double plain_error = 0;
  for (int64_t i = 0; i < exact.size(); ++i) {
    if (!std::isfinite(exact[i])) continue;
    plain_error = std::max(plain_error, spacing(found.dtype, exact[i]) / 2);
    // An overflow in the plain result must not excuse everything.
    if (std::isfinite(plain[i])) plain_error = std::max(plain_error, distance(plain[i], exact[i]));
  }
  return is_close(found, exact, factor * plain_error);
}

Verdict is_close(const Array& found, const Array& wanted, double absolute, double relative) {
  return compare(found, wanted, text("allowed %.3g + %.3g relative", absolute, relative), [&](int64_t i) {
    return distance(found[i], wanted[i]) - absolute - (std::isfinite(wanted[i]) ? relative * std::abs(wanted[i]) : 0);
  });
}

Verdict same_bits(const Array& found, const Array& wanted) {
  return compare(found, wanted, "bits must be equal", [&](int64_t i) {
    const bool signs_differ = !std::isnan(found[i]) && std::signbit(found[i]) != std::signbit(wanted[i]);
    return distance(found[i], wanted[i]) + (signs_differ ? 1 : 0);
  });
}

}  // namespace harness
