// The inside of a Dim.
#pragma once

#include <map>

#include "graph/ir/dim.hpp"

namespace serrate::graph {

// Inclusive. An end at int64's limit is no bound.
struct Bounds {
  int64_t least, most;
};

// A symbol, or one call of a function.
struct Atom {
  enum class Kind { kSymbol, kDivide, kMin, kMax, kLess, kEqual, kSelect };
  Kind kind;
  std::vector<Dim> operands;
  int index = 0;
  std::string name;
  Bounds bounds{};
  int64_t weight = 1;  // Atoms in the expression, written out.
  int nesting = 0;
};

struct Term {
  int64_t coefficient;
  std::vector<std::shared_ptr<const Atom>> factors;  // Sorted.
};

struct Terms {
  std::vector<Term> list;  // Sorted by factors, which no two share. No coefficient is 0.
  Bounds bounds{};         // With the Dim's constant.
  int64_t weight = 0;
  int nesting = 0;
};

struct Polynomial {
  static Dim make(int64_t constant, std::vector<Term> terms);
  static Dim call(Atom::Kind kind, std::vector<Dim> operands, Bounds bounds);
  static Dim of_atom(std::shared_ptr<const Atom> atom) { return make(0, {{1, {std::move(atom)}}}); }
  static std::span<const Term> terms(const Dim& dim);
  // Null unless the Dim is one atom and nothing else.
  static const Atom* atom(const Dim& dim);
  static int64_t weight(const Dim& dim) { return dim.is_constant() ? 0 : dim.terms_->weight; }
  // A total order.
  static int compare(const Dim& a, const Dim& b);
  static int compare(const Atom& a, const Atom& b);
};

// Dim::substitute for many Dims. What they share is rewritten once, and stays shared.
class Substitution {
 public:
  Substitution(Dim from, Dim to) : from_(std::move(from)), to_(std::move(to)) {}
  Dim apply(const Dim& dim);

 private:
  bool changes(const Dim& dim);
  // Nothing if the atom stays.
  const std::optional<Dim>& replacement(const std::shared_ptr<const Atom>& atom);

  Dim from_, to_;
  std::map<std::shared_ptr<const Atom>, std::optional<Dim>> replacements_;
};

}  // namespace serrate::graph
