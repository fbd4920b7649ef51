// Expressions over graph values. The same ones describe what a rule looks for and what it builds.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "graph/ir/graph.hpp"

namespace serrate::graph {

class Match;
struct PatternNode;

// A pattern has identity: one that stands twice in a source binds a single value, and in a result it stands for the
// value that it bound. A default Pattern is an absent operand.
class Pattern {
 public:
  Pattern();
  explicit Pattern(PatternNode node);
  Pattern(const Pattern&);
  Pattern& operator=(const Pattern&);
  ~Pattern();

  // A new operator pattern with one more attribute. In a source, the node must have that integer.
  Pattern with(const char* key, Attribute value) const;
  // In a result: an attribute computed from the match.
  Pattern with(const char* key, std::function<Attribute(const Match&)> compute) const;
  // In a result: another output of this operator.
  Pattern output(int index) const;

  const PatternNode* get() const { return node_.get(); }
  const PatternNode* operator->() const { return node_.get(); }

 private:
  std::shared_ptr<const PatternNode> node_;
};

struct PatternNode {
  enum class Kind { kVariable, kOperator, kEither, kCopy, kOutput, kValue, kComputed };
  enum class Accepts { kAny, kConstant, kScalar };

  Kind kind = Kind::kVariable;
  Accepts accepts = Accepts::kAny;
  bool may_be_absent = false;
  Op op = Op::kAdd;
  int output = 0;
  std::vector<Pattern> operands{};  // For kEither, the choices.
  Pattern original{};               // For kCopy.
  Value* value = nullptr;
  std::optional<Constant> constant{};
  Attributes attributes{};
  std::vector<std::pair<const char*, std::function<Attribute(const Match&)>>> computed_attributes{};
  std::function<Pattern(const Match&)> compute{};
};

// Variables. A scalar is a constant of one element.
Pattern any();
Pattern constant();
Pattern scalar();
Pattern or_absent(const Pattern& variable);

// An operator; operands that are left out must be absent. Commutative ones match in either order.
Pattern op(Op op, std::vector<Pattern> operands);
Pattern operator+(const Pattern& a, const Pattern& b);
Pattern operator-(const Pattern& a, const Pattern& b);
Pattern operator*(const Pattern& a, const Pattern& b);
Pattern operator/(const Pattern& a, const Pattern& b);
Pattern matmul(const Pattern& a, const Pattern& b);
Pattern where(const Pattern& condition, const Pattern& a, const Pattern& b);
Pattern power(const Pattern& a, const Pattern& b);

// For sources.
Pattern either(std::vector<Pattern> choices);
// The operator, or else its first operand alone.
Pattern maybe(const Pattern& node);
Pattern reshape(const Pattern& x);
Pattern transpose(const Pattern& x);
Pattern cast(const Pattern& x);

// For results.
Pattern reshape(const Pattern& x, Shape shape);
Pattern transpose(const Pattern& x, Integers permutation);
Pattern cast(const Pattern& x, DType dtype);
// x in the shape of what `model` bound.
Pattern shaped_like(const Pattern& x, const Pattern& model);
// The operator and attributes that `original` bound, on new operands. If it bound nothing, the first operand.
Pattern like(const Pattern& original, std::vector<Pattern> operands);
Pattern existing(Value* value);
Pattern literal(Constant constant);
Pattern number(DType dtype, double value);
// An int64 scalar.
Pattern size_tensor(const Dim& size);
Pattern computed(std::function<Pattern(const Match&)> compute);

// What each pattern of a source bound.
class Match {
 public:
  // Null for an absent operand, and for a part of a choice that was not taken.
  Value* operator[](const Pattern& pattern) const;
  bool has(const Pattern& pattern) const { return (*this)[pattern] != nullptr; }
  const Node& node(const Pattern& pattern) const { return *(*this)[pattern]->producer; }
  // A scalar's value, or `otherwise` if it bound nothing.
  double number(const Pattern& scalar, double otherwise = 0) const;

 private:
  friend class Matcher;
  std::vector<std::pair<const PatternNode*, Value*>> bindings_;
};

}  // namespace serrate::graph
