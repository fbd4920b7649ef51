// Finds the shapes that mention a symbol or a call, so that replacing it need not walk the whole graph.
#pragma once

#include <map>
#include <set>

#include "graph/ir/polynomial.hpp"

namespace serrate::graph {

class SizeIndex {
 public:
  // The shape must keep its address and its rank.
  void add(Shape& shape) {
    for (Dim& size : shape) add(size);
  }

  // About how many sizes hold `atom`, a symbol or one call, outside any other call.
  size_t count(const Dim& atom) { return entry_of(atom).sizes.size(); }

  // Writes `to` for the atom `from` in every size.
  void replace(const Dim& from, const Dim& to) {
    Substitution substitution(from, to);  // It keeps copies, since the arguments may be among what changes.
    std::set<Dim*> sizes;
    std::set<Entry*> seen;
    for (std::vector<Entry*> pending{&entry_of(from)}; !pending.empty();) {
      Entry* entry = pending.back();
      pending.pop_back();
      if (!seen.insert(entry).second) continue;
      sizes.insert(entry->sizes.begin(), entry->sizes.end());
      entry->sizes.clear();
      pending.insert(pending.end(), entry->calls.begin(), entry->calls.end());
    }
    for (Dim* size : sizes) {
      *size = substitution.apply(*size);
      add(*size);
    }
  }

 private:
  // What has an atom as a factor, or once had.
  struct Entry {
    std::vector<Dim*> sizes;
    std::vector<Entry*> calls;
  };
  struct Order {
    bool operator()(const std::shared_ptr<const Atom>& a, const std::shared_ptr<const Atom>& b) const {
      return Polynomial::compare(*a, *b) < 0;
    }
  };

  void add(Dim& size) {
    for (const Term& term : Polynomial::terms(size)) {
      for (const auto& factor : term.factors) entry_of(factor).sizes.push_back(&size);
    }
  }

  Entry& entry_of(const Dim& atom) { return entry_of(Polynomial::terms(atom)[0].factors[0]); }

  Entry& entry_of(const std::shared_ptr<const Atom>& atom) {
    const auto [place, is_new] = entries_.try_emplace(atom);
    if (!is_new) return place->second;
    for (const Dim& operand : atom->operands) {
      for (const Term& term : Polynomial::terms(operand)) {
        for (const auto& factor : term.factors) entry_of(factor).calls.push_back(&place->second);
      }
    }
    return place->second;
  }

  std::map<std::shared_ptr<const Atom>, Entry, Order> entries_;
};

}  // namespace serrate::graph
