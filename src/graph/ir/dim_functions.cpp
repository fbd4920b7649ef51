// The functions of Dims that are not polynomials. Each makes an atom only where it cannot prove a simpler result.
#include <algorithm>
#include <limits>

#include "graph/ir/polynomial.hpp"

namespace serrate::graph {
namespace {

using Kind = Atom::Kind;

constexpr Bounds kAny{std::numeric_limits<int64_t>::min(), std::numeric_limits<int64_t>::max()};

// Exporters write int64's limits for "to the end", and a difference with those would overflow.
bool is_moderate(const Dim& dim) { return dim.constant() > kAny.least / 4 && dim.constant() < kAny.most / 4; }

// Whether a + gap <= b in every run; gap is 0 or 1. `depth` bounds the search through min and max.
bool always_below(const Dim& a, const Dim& b, int gap, int depth = 3) {
  if (gap == 0 ? a.most() <= b.least() : a.most() < b.least()) return true;
  if (is_moderate(a) && is_moderate(b) && (b - a).least() >= gap) return true;
  if (depth == 0) return false;
  if (const Atom* left = Polynomial::atom(a); left != nullptr && left->kind == Kind::kMin) {
    for (const Dim& operand : left->operands) {
      if (always_below(operand, b, gap, depth - 1)) return true;
    }
  }
  if (const Atom* right = Polynomial::atom(b); right != nullptr && right->kind == Kind::kMax) {
    for (const Dim& operand : right->operands) {
      if (always_below(a, operand, gap, depth - 1)) return true;
    }
  }
  return false;
}

// A constant comes last, as in min(sequence, 512).
std::vector<Dim> sorted(const Dim& a, const Dim& b) {
  if (Polynomial::compare(a, b) < 0) return {b, a};
  return {a, b};
}

// a / divisor, if that leaves no remainder in any term.
std::optional<Dim> divide_exactly(const Dim& a, const Term& divisor) {
  if (a.constant() != 0 && (!divisor.factors.empty() || a.constant() % divisor.coefficient != 0)) return std::nullopt;
  std::vector<Term> quotient;
  for (Term term : Polynomial::terms(a)) {
    if (term.coefficient % divisor.coefficient != 0) return std::nullopt;
    term.coefficient /= divisor.coefficient;
    for (const auto& factor : divisor.factors) {
      const auto found = std::find_if(term.factors.begin(), term.factors.end(),
                                      [&](const auto& other) { return Polynomial::compare(*factor, *other) == 0; });
      if (found == term.factors.end()) return std::nullopt;
      term.factors.erase(found);
    }
    quotient.push_back(std::move(term));
  }
  return Polynomial::make(a.constant() / divisor.coefficient, std::move(quotient));
}

// The constant c for which a == c * b, if there is one.
std::optional<Dim> constant_ratio(const Dim& a, const Dim& b) {
  if (a.is_constant() || b.is_constant()) return std::nullopt;
  const Dim ratio = Dim(Polynomial::terms(a)[0].coefficient) / Polynomial::terms(b)[0].coefficient;
  return ratio * b == a ? std::optional(ratio) : std::nullopt;
}

Dim call(Kind kind, const std::vector<Dim>& operands) {
  switch (kind) {
    case Kind::kDivide:
      return operands[0] / operands[1];
    case Kind::kMin:
      return min(operands[0], operands[1]);
    case Kind::kMax:
      return max(operands[0], operands[1]);
    case Kind::kLess:
      return is_less(operands[0], operands[1]);
    case Kind::kEqual:
      return is_equal(operands[0], operands[1]);
    default:
      return select(operands[0], operands[1], operands[2]);
  }
}

}  // namespace

Dim operator/(const Dim& a, const Dim& b) {
  if (b == 0) return 0;
  if (b == -1) return a * -1;
  if (a.is_constant() && b.is_constant()) return a.constant() / b.constant();
  const auto terms = Polynomial::terms(b);
  std::optional<Dim> exact;
  if (terms.empty()) {
    exact = divide_exactly(a, {b.constant(), {}});
  } else if (terms.size() == 1 && b.constant() == 0 && terms[0].coefficient > 0) {
    exact = divide_exactly(a, terms[0]);
  } else {
    exact = constant_ratio(a, b);
  }
  if (exact) return *exact;
  // As in (n - 1) / 2, which exporters write for a stride, and which is never negative.
  if (b.is_constant() && b.constant() > 0 && a.least() > -b.constant()) {
    return Polynomial::call(Kind::kDivide, {a, b}, {0, std::max<int64_t>(a.most(), 0)});
  }
  return Polynomial::call(Kind::kDivide, {a, b}, a.least() >= 0 && b.least() >= 0 ? Bounds{0, a.most()} : kAny);
}

Dim min(const Dim& a, const Dim& b) {
  if (always_below(a, b, 0)) return a;
  if (always_below(b, a, 0)) return b;
  return Polynomial::call(Kind::kMin, sorted(a, b), {std::min(a.least(), b.least()), std::min(a.most(), b.most())});
}

Dim max(const Dim& a, const Dim& b) {
  if (always_below(a, b, 0)) return b;
  if (always_below(b, a, 0)) return a;
  return Polynomial::call(Kind::kMax, sorted(a, b), {std::max(a.least(), b.least()), std::max(a.most(), b.most())});
}

Dim is_less(const Dim& a, const Dim& b) {
  if (always_below(a, b, 1)) return 1;
  if (always_below(b, a, 0)) return 0;
  return Polynomial::call(Kind::kLess, {a, b}, {0, 1});
}

Dim is_equal(const Dim& a, const Dim& b) {
  if (a == b) return 1;
  if (always_below(a, b, 1) || always_below(b, a, 1)) return 0;
  return Polynomial::call(Kind::kEqual, sorted(a, b), {0, 1});
}

Dim select(const Dim& condition, const Dim& if_not_zero, const Dim& if_zero) {
  if (condition == 0) return if_zero;
  if (condition.least() > 0 || condition.most() < 0 || if_not_zero == if_zero) return if_not_zero;
  // Choosing between two things where they are equal, as in "x == 1 ? 1 : x", is no choice.
  const Atom* test = Polynomial::atom(condition);
  if (test != nullptr && test->kind == Kind::kEqual && test->operands == sorted(if_not_zero, if_zero)) return if_zero;
  // Nor is it where "-n < 0" fails, at n = 0, as for the start of x[-n:].
  if (test != nullptr && test->kind == Kind::kLess && test->operands[1] == 0 && is_moderate(test->operands[0])) {
    const Dim gap = 0 - test->operands[0];
    if (gap.symbol_index() && gap.least() == 0 && if_not_zero.substitute(gap, 0) == if_zero.substitute(gap, 0)) {
      return if_not_zero;
    }
  }
  return Polynomial::call(
      Kind::kSelect, {condition, if_not_zero, if_zero},
      {std::min(if_not_zero.least(), if_zero.least()), std::max(if_not_zero.most(), if_zero.most())});
}

Dim Dim::substitute(const Dim& from, const Dim& to) const { return Substitution(from, to).apply(*this); }

Dim Substitution::apply(const Dim& dim) {
  if (!changes(dim)) return dim;
  Dim sum = dim.constant();
  for (const Term& term : Polynomial::terms(dim)) {
    Dim value = term.coefficient;
    for (const auto& factor : term.factors) {
      const std::optional<Dim>& other = replacement(factor);
      value = value * (other ? *other : Polynomial::of_atom(factor));
    }
    sum = sum + value;
  }
  return sum;
}

bool Substitution::changes(const Dim& dim) {
  for (const Term& term : Polynomial::terms(dim)) {
    for (const auto& factor : term.factors) {
      if (replacement(factor)) return true;
    }
  }
  return false;
}

const std::optional<Dim>& Substitution::replacement(const std::shared_ptr<const Atom>& atom) {
  if (const auto found = replacements_.find(atom); found != replacements_.end()) return found->second;
  const Atom* replaced = Polynomial::atom(from_);
  std::optional<Dim> result;
  if (replaced != nullptr && Polynomial::compare(*atom, *replaced) == 0) {
    result = to_;
  } else if (std::any_of(atom->operands.begin(), atom->operands.end(), [&](const Dim& x) { return changes(x); })) {
    std::vector<Dim> operands = atom->operands;
    for (Dim& operand : operands) operand = apply(operand);
    result = call(atom->kind, operands);
  }
  return replacements_[atom] = std::move(result);
}

}  // namespace serrate::graph
