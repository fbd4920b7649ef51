#include "graph/rewrite/pattern.hpp"

namespace serrate::graph {

Pattern::Pattern() = default;
Pattern::Pattern(PatternNode node) : node_(std::make_shared<const PatternNode>(std::move(node))) {}
Pattern::Pattern(const Pattern&) = default;
Pattern& Pattern::operator=(const Pattern&) = default;
Pattern::~Pattern() = default;

Pattern Pattern::with(const char* key, Attribute value) const {
  PatternNode node = *node_;
  node.attributes.insert_or_assign(key, std::move(value));
  return Pattern(std::move(node));
}

Pattern Pattern::with(const char* key, std::function<Attribute(const Match&)> compute) const {
  PatternNode node = *node_;
  node.computed_attributes.emplace_back(key, std::move(compute));
  return Pattern(std::move(node));
}

Pattern Pattern::output(int index) const {
  return Pattern({.kind = PatternNode::Kind::kOutput, .output = index, .operands = {*this}});
}

Pattern any() { return Pattern(PatternNode{}); }
Pattern constant() { return Pattern(PatternNode{.accepts = PatternNode::Accepts::kConstant}); }
Pattern scalar() { return Pattern(PatternNode{.accepts = PatternNode::Accepts::kScalar}); }
Pattern or_absent(const Pattern& variable) { return Pattern({.accepts = variable->accepts, .may_be_absent = true}); }

Pattern op(Op op, std::vector<Pattern> operands) {
  return Pattern({.kind = PatternNode::Kind::kOperator, .op = op, .operands = std::move(operands)});
}
Pattern operator+(const Pattern& a, const Pattern& b) { return op(Op::kAdd, {a, b}); }
Pattern operator-(const Pattern& a, const Pattern& b) { return op(Op::kSubtract, {a, b}); }
Pattern operator*(const Pattern& a, const Pattern& b) { return op(Op::kMultiply, {a, b}); }
Pattern operator/(const Pattern& a, const Pattern& b) { return op(Op::kDivide, {a, b}); }
Pattern matmul(const Pattern& a, const Pattern& b) { return op(Op::kMatMul, {a, b}); }
Pattern where(const Pattern& condition, const Pattern& a, const Pattern& b) {
  return op(Op::kWhere, {condition, a, b});
}
Pattern power(const Pattern& a, const Pattern& b) { return op(Op::kPower, {a, b}); }

Pattern either(std::vector<Pattern> choices) {
  return Pattern({.kind = PatternNode::Kind::kEither, .operands = std::move(choices)});
}
Pattern maybe(const Pattern& node) { return either({node, node->operands.front()}); }
Pattern reshape(const Pattern& x) { return op(Op::kReshape, {x}); }
Pattern transpose(const Pattern& x) { return op(Op::kTranspose, {x}); }
Pattern cast(const Pattern& x) { return op(Op::kCast, {x}); }

Pattern reshape(const Pattern& x, Shape shape) { return reshape(x).with("shape", std::move(shape)); }
Pattern transpose(const Pattern& x, Integers permutation) {
  return transpose(x).with("permutation", std::move(permutation));
}
Pattern cast(const Pattern& x, DType dtype) { return cast(x).with("dtype", static_cast<int64_t>(dtype)); }
Pattern shaped_like(const Pattern& x, const Pattern& model) {
  return reshape(x).with("shape", [model](const Match& m) { return m[model]->shape(); });
}
Pattern like(const Pattern& original, std::vector<Pattern> operands) {
  return Pattern({.kind = PatternNode::Kind::kCopy, .operands = std::move(operands), .original = original});
}
Pattern existing(Value* value) { return Pattern({.kind = PatternNode::Kind::kValue, .value = value}); }
Pattern literal(Constant constant) {
  return Pattern({.kind = PatternNode::Kind::kValue, .constant = std::move(constant)});
}
Pattern number(DType dtype, double value) { return literal(Constant::scalar(dtype, value)); }
Pattern size_tensor(const Dim& size) {
  return op(Op::kSizes, {})
      .with("elements", Shape{size})
      .with("shape", Shape{})
      .with("dtype", static_cast<int64_t>(DType::kInt64));
}
Pattern computed(std::function<Pattern(const Match&)> compute) {
  return Pattern({.kind = PatternNode::Kind::kComputed, .compute = std::move(compute)});
}

Value* Match::operator[](const Pattern& pattern) const {
  for (const auto& [bound, value] : bindings_) {
    if (bound == pattern.get()) return value;
  }
  return nullptr;
}

double Match::number(const Pattern& scalar, double otherwise) const {
  const Value* value = (*this)[scalar];
  return value ? value->constant->number(0) : otherwise;
}

}  // namespace serrate::graph
