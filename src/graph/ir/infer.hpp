// Type inference, and the checks that each operator's part of it is written with.
#pragma once

#include "graph/ir/graph.hpp"

namespace serrate::graph {

// The types of a node's outputs. Throws an Error that says which operand or attribute does not fit.
std::vector<Type> infer(const Node& node);

// Throws unless, along each axis from the end, the sizes are equal or one is the constant 1.
Shape broadcast(std::span<const Dim> a, std::span<const Dim> b);
Shape joined(std::span<const Dim> head, std::span<const Dim> tail);
inline std::span<const Dim> leading(const Value& x, int count) { return std::span(x.shape()).first(count); }
inline std::span<const Dim> trailing(const Value& x, int axis) { return std::span(x.shape()).subspan(axis); }

constexpr bool is_any(DType dtype) { return size_of(dtype) != 0; }
constexpr bool is_bool(DType dtype) { return dtype == DType::kBool; }
constexpr bool is_index(DType dtype) { return dtype == DType::kInt32 || dtype == DType::kInt64; }

// The checks of one node. A failure lists all of its operands, which is what a reader needs to see the cause.
class Checker {
 public:
  using Test = bool (*)(DType);

  void check(bool holds, const char* rule) const;
  // An operand that must be there, with a type that passes the test.
  const Value& operand(size_t index, Test test = is_any) const;
  // The attribute "axis", which must be one of x's.
  int axis(const Value& x) const;
  // An optional vector that goes with rows of this type and width.
  void parameter(int index, DType dtype, const Dim& width) const;
  // The mask at `index`, whose offsets come next unless the node makes them.
  const Value& mask(size_t index) const;

  const Node& node;
};

}  // namespace serrate::graph
