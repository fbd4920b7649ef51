// Polynomials: their canonical form, arithmetic, bounds, value and text.
#include <algorithm>
#include <limits>

#include "core/require.hpp"
#include "graph/ir/excerpt.hpp"
#include "graph/ir/polynomial.hpp"

namespace serrate::graph {
namespace {

constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();
constexpr int64_t kLargestSize = int64_t{1} << 62;
// Real exports stay below 10 of each. The limits bound the time and the stack that any step can take.
constexpr int64_t kMaxWeight = 1 << 14;
constexpr size_t kMaxTerms = 64;
constexpr size_t kMaxFactors = 64;
constexpr int kMaxNesting = 64;

int64_t exact_sum(int64_t a, int64_t b) {
  int64_t sum = 0;
  require(!__builtin_add_overflow(a, b, &sum), "a size overflows: {} + {} does not fit in 64 bits", a, b);
  return sum;
}

int64_t exact_product(int64_t a, int64_t b) {
  int64_t result = 0;
  require(!__builtin_mul_overflow(a, b, &result), "a size overflows: {} * {} does not fit in 64 bits", a, b);
  return result;
}

int64_t saturated_product(int64_t a, int64_t b) {
  int64_t result = 0;
  if (!__builtin_mul_overflow(a, b, &result)) return result;
  return (a < 0) == (b < 0) ? kHighest : kLowest;
}

int64_t sum_of_ends(int64_t a, int64_t b, int64_t unbounded) {
  int64_t sum = 0;
  if (a == unbounded || b == unbounded) return unbounded;
  return __builtin_add_overflow(a, b, &sum) ? (a < 0 ? kLowest : kHighest) : sum;
}

Bounds bounds_of(const Term& term) {
  Bounds bounds{term.coefficient, term.coefficient};
  for (const auto& factor : term.factors) {
    const auto [low, high] = factor->bounds;
    const auto corners = {saturated_product(bounds.least, low), saturated_product(bounds.least, high),
                          saturated_product(bounds.most, low), saturated_product(bounds.most, high)};
    bounds = {std::min(corners), std::max(corners)};
  }
  return bounds;
}

template <class T>
int order(T a, T b) {
  return a < b ? -1 : static_cast<int>(b < a);
}

int compare_factors(const Term& a, const Term& b) {
  int result = order(b.factors.size(), a.factors.size());
  for (size_t i = 0; result == 0 && i < a.factors.size(); ++i) {
    result = Polynomial::compare(*a.factors[i], *b.factors[i]);
  }
  return result;
}

int64_t value_of(const Atom& atom, std::span<const int64_t> symbols) {
  if (atom.kind == Atom::Kind::kSymbol) return symbols[atom.index];
  const int64_t a = atom.operands[0].evaluate(symbols);
  if (atom.kind == Atom::Kind::kSelect) return atom.operands[a != 0 ? 1 : 2].evaluate(symbols);
  const int64_t b = atom.operands[1].evaluate(symbols);
  switch (atom.kind) {
    case Atom::Kind::kDivide:
      return (Dim(a) / Dim(b)).constant();
    case Atom::Kind::kMin:
      return std::min(a, b);
    case Atom::Kind::kMax:
      return std::max(a, b);
    case Atom::Kind::kLess:
      return a < b ? 1 : 0;
    default:
      return a == b ? 1 : 0;
  }
}

void write(const Dim& dim, std::string& text);

void write(const Atom& atom, std::string& text) {
  constexpr const char* kNames[] = {"", "divide", "min", "max", "less", "equal", "select"};
  if (text.size() > kMostExcerptBytes) return;
  if (atom.kind == Atom::Kind::kSymbol) {
    text.append(atom.name, 0, kMostExcerptBytes + 1);
    return;
  }
  text += kNames[static_cast<int>(atom.kind)];
  for (size_t i = 0; i < atom.operands.size(); ++i) write(atom.operands[i], text += i == 0 ? "(" : ", ");
  text += ")";
}

// Stops soon after there is enough for an excerpt.
void write(const Dim& dim, std::string& text) {
  const size_t start = text.size();
  const auto write_term = [&](const Term& term) {
    if (text.size() > kMostExcerptBytes) return;
    const bool is_negative = term.coefficient < 0;
    text += text.size() == start ? (is_negative ? "-" : "") : (is_negative ? " - " : " + ");
    const std::string digits = std::to_string(term.coefficient).substr(is_negative ? 1 : 0);
    const bool has_digits = digits != "1" || term.factors.empty();
    if (has_digits) text += digits;
    for (size_t i = 0; i < term.factors.size(); ++i) write(*term.factors[i], text += i > 0 || has_digits ? "*" : "");
  };
  for (const Term& term : Polynomial::terms(dim)) write_term(term);
  if (dim.constant() != 0 || dim.is_constant()) write_term({dim.constant(), {}});
}

}  // namespace

int Polynomial::compare(const Atom& a, const Atom& b) {
  if (&a == &b) return 0;
  int result = a.kind != b.kind ? order(a.kind, b.kind) : order(a.index, b.index);
  for (size_t i = 0; result == 0 && i < a.operands.size(); ++i) result = compare(a.operands[i], b.operands[i]);
  return result;
}

int Polynomial::compare(const Dim& a, const Dim& b) {
  if (a.terms_ == b.terms_) return order(a.constant_, b.constant_);
  const auto left = terms(a), right = terms(b);
  int result = order(left.size(), right.size());
  for (size_t i = 0; result == 0 && i < left.size(); ++i) {
    result = compare_factors(left[i], right[i]);
    if (result == 0) result = order(left[i].coefficient, right[i].coefficient);
  }
  return result != 0 ? result : order(a.constant_, b.constant_);
}

Dim Polynomial::make(int64_t constant, std::vector<Term> terms) {
  std::sort(terms.begin(), terms.end(), [](const Term& a, const Term& b) { return compare_factors(a, b) < 0; });
  Terms merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant = exact_sum(constant, term.coefficient);
    } else if (!merged.list.empty() && compare_factors(merged.list.back(), term) == 0) {
      merged.list.back().coefficient = exact_sum(merged.list.back().coefficient, term.coefficient);
    } else {
      merged.list.push_back(std::move(term));
    }
  }
  std::erase_if(merged.list, [](const Term& term) { return term.coefficient == 0; });
  merged.bounds = {constant, constant};
  for (const Term& term : merged.list) {
    require_supported(term.factors.size() <= kMaxFactors, "a size is a product of more than {} others, the limit",
                      kMaxFactors);
    const Bounds bounds = bounds_of(term);
    merged.bounds = {sum_of_ends(merged.bounds.least, bounds.least, kLowest),
                     sum_of_ends(merged.bounds.most, bounds.most, kHighest)};
    for (const auto& factor : term.factors) {
      merged.weight += factor->weight;
      merged.nesting = std::max(merged.nesting, factor->nesting);
    }
  }
  require_supported(merged.weight <= kMaxWeight && merged.list.size() <= kMaxTerms && merged.nesting <= kMaxNesting,
                    "a size is an expression beyond the limits: {} parts, {} terms, {} nested calls", kMaxWeight,
                    kMaxTerms, kMaxNesting);
  Dim dim(constant);
  if (!merged.list.empty()) dim.terms_ = std::make_shared<const Terms>(std::move(merged));
  return dim;
}

Dim Polynomial::call(Atom::Kind kind, std::vector<Dim> operands, Bounds bounds) {
  Atom atom{kind, std::move(operands), 0, {}, bounds};
  for (const Dim& operand : atom.operands) {
    if (operand.is_constant()) continue;
    atom.weight += operand.terms_->weight;
    atom.nesting = std::max(atom.nesting, operand.terms_->nesting + 1);
  }
  return of_atom(std::make_shared<const Atom>(std::move(atom)));
}

std::span<const Term> Polynomial::terms(const Dim& dim) {
  return dim.is_constant() ? std::span<const Term>() : std::span<const Term>(dim.terms_->list);
}

const Atom* Polynomial::atom(const Dim& dim) {
  const auto list = terms(dim);
  const bool alone = dim.constant_ == 0 && list.size() == 1 && list[0].coefficient == 1 && list[0].factors.size() == 1;
  return alone ? list[0].factors[0].get() : nullptr;
}

Dim Dim::symbol(int index, const std::string& name, bool may_be_negative) {
  const Bounds bounds = may_be_negative ? Bounds{kLowest, kHighest} : Bounds{0, kLargestSize};
  return Polynomial::of_atom(std::make_shared<const Atom>(Atom{Atom::Kind::kSymbol, {}, index, name, bounds}));
}

std::optional<int> Dim::symbol_index() const {
  const Atom* atom = Polynomial::atom(*this);
  if (atom == nullptr || atom->kind != Atom::Kind::kSymbol) return std::nullopt;
  return atom->index;
}

int64_t Dim::least() const { return is_constant() ? constant_ : terms_->bounds.least; }
int64_t Dim::most() const { return is_constant() ? constant_ : terms_->bounds.most; }

int64_t Dim::evaluate(std::span<const int64_t> symbols) const {
  int64_t sum = constant_;
  for (const Term& term : Polynomial::terms(*this)) {
    int64_t value = term.coefficient;
    for (const auto& factor : term.factors) value = exact_product(value, value_of(*factor, symbols));
    sum = exact_sum(sum, value);
  }
  return sum;
}

std::string Dim::text() const {
  std::string text;
  write(*this, text);
  return excerpt(text);
}

bool operator==(const Dim& a, const Dim& b) { return Polynomial::compare(a, b) == 0; }

Dim operator+(const Dim& a, const Dim& b) {
  const int64_t constant = exact_sum(a.constant(), b.constant());
  if (a.is_constant() && b.is_constant()) return constant;
  const auto left = Polynomial::terms(a), right = Polynomial::terms(b);
  std::vector<Term> terms(left.begin(), left.end());
  terms.insert(terms.end(), right.begin(), right.end());
  return Polynomial::make(constant, std::move(terms));
}

Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }

Dim operator*(const Dim& a, const Dim& b) {
  const int64_t constant = exact_product(a.constant(), b.constant());
  if (a.is_constant() && b.is_constant()) return constant;
  std::vector<Term> terms;
  for (const Term& right : Polynomial::terms(b)) {
    terms.push_back({exact_product(a.constant(), right.coefficient), right.factors});
  }
  for (const Term& left : Polynomial::terms(a)) {
    terms.push_back({exact_product(left.coefficient, b.constant()), left.factors});
    for (const Term& right : Polynomial::terms(b)) {
      Term& term = terms.emplace_back(Term{exact_product(left.coefficient, right.coefficient), {}});
      std::merge(left.factors.begin(), left.factors.end(), right.factors.begin(), right.factors.end(),
                 std::back_inserter(term.factors),
                 [](const auto& x, const auto& y) { return Polynomial::compare(*x, *y) < 0; });
    }
  }
  return Polynomial::make(constant, std::move(terms));
}

Dim product(std::span<const Dim> dims) {
  Dim result = 1;
  for (const Dim& dim : dims) result = result * dim;
  return result;
}

Shape to_shape(std::span<const int64_t> sizes) { return {sizes.begin(), sizes.end()}; }

std::optional<Integers> to_integers(std::span<const Dim> dims) {
  if (!std::all_of(dims.begin(), dims.end(), [](const Dim& dim) { return dim.is_constant(); })) return std::nullopt;
  return evaluate(dims, {});
}

Integers evaluate(std::span<const Dim> dims, std::span<const int64_t> symbols) {
  Integers values(dims.size());
  for (size_t i = 0; i < dims.size(); ++i) values[i] = dims[i].evaluate(symbols);
  return values;
}

std::string text_of(std::span<const Dim> dims) {
  std::string text;
  for (const Dim& dim : dims) text.append(text.empty() ? "" : ", ").append(dim.text());
  return fmt::format("[{}]", text);
}

}  // namespace serrate::graph
