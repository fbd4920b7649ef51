// Reasons about one element of a value, at an index that is symbolic, so that what it finds holds for every batch and
// length. It follows the element back through the operators that move data, and bounds it through those that compute.
#pragma once

#include "graph/analysis/interval.hpp"

namespace serrate::graph {

using Index = std::vector<Dim>;

struct Element {
  const Value* value;
  Index index;
};

// The number that a constant of one element holds.
std::optional<double> scalar_of(const Value& value);

// The element that a broadcast to `index` reads.
Element broadcast_from(const Value* value, const Index& index);

class Elements {
 public:
  // A new symbol, at least 0, that stands for any index.
  Dim variable();
  // Declares that an index is always below `size`. That is how a flat index is split again, as in b * length + j.
  void declare(const Dim& index, const Dim& size);

  // Supposes that one element of a mask is 0, or is not.
  void suppose(const Element& element, bool is_zero);
  void forget_suppositions() { suppositions_.clear(); }
  // Whether some result so far took an element that is not 0 to be 1.
  bool took_zero_or_one() const { return took_zero_or_one_; }

  // Always right, and at worst the widest interval.
  Interval bound(const Element& element);
  // The element that this one is a copy of, through any number of operators that only move data, up to `stop`.
  Element origin(Element element, std::optional<Op> stop = {});

 private:
  std::optional<Element> source(const Element& element);
  std::optional<Element> reshape_source(const Node& node, const Index& index) const;
  std::optional<Element> gather_source(const Node& node, const Index& index);
  bool split(const Dim& flat, const Shape& shape, Index& index) const;
  Dim position(const Element& element);
  Interval bound_origin(const Element& element);
  Interval bound_elementwise(const Node& node, const Index& index);
  Interval bound_constant(const Element& element);
  std::optional<bool> supposed_zero(const Element& element) const;

  int variables_ = 0;
  int depth_ = 0;
  int steps_ = 0;
  bool took_zero_or_one_ = false;
  std::vector<std::pair<Dim, Dim>> declared_;
  std::vector<std::pair<Element, bool>> suppositions_;
  std::vector<std::pair<Element, Interval>> scanned_;
};

}  // namespace serrate::graph
