#include "graph/ir/infer.hpp"

#include <algorithm>

#include "core/require.hpp"

namespace serrate::graph {
namespace {

using Test = bool (*)(DType);

bool is_any(DType dtype) { return size_of(dtype) != 0; }
bool is_bool(DType dtype) { return dtype == DType::kBool; }
bool is_number(DType dtype) { return dtype != DType::kBool; }
bool is_index(DType dtype) { return dtype == DType::kInt32 || dtype == DType::kInt64; }
bool is_mask(DType dtype) { return !is_float(dtype); }

Shape joined(std::span<const Dim> head, std::span<const Dim> tail) {
  Shape shape(head.begin(), head.end());
  shape.insert(shape.end(), tail.begin(), tail.end());
  return shape;
}

std::span<const Dim> first(const Value& x, int count) { return std::span(x.shape()).first(count); }
std::span<const Dim> from(const Value& x, int axis) { return std::span(x.shape()).subspan(axis); }

// The checks of one node. A failure lists all of its operands, which is what a reader needs to see the cause.
class Checker {
 public:
  explicit Checker(const Node& node) : node_(node) {}

  void check(bool holds, const char* rule) const {
    if (holds) return;
    std::string operands;
    for (const Value* x : node_.operands) {
      operands += (operands.empty() ? "" : ", ") + (x == nullptr ? "none" : x->type.text());
    }
    const auto shape = node_.attributes.find("shape");
    const Shape* target = shape == node_.attributes.end() ? nullptr : std::get_if<Shape>(&shape->second);
    fail(SERRATE_ERROR_INVALID_ARGUMENT, "{}({}){}: {}", name_of(node_.op), operands,
         target == nullptr ? "" : " to " + text_of(*target), rule);
  }

  const Value& operand(size_t index, Test test = is_any) const {
    check(index < node_.operands.size() && node_.operands[index] != nullptr, "an operand is missing");
    const Value& x = *node_.operands[index];
    check(test(x.dtype()), test == is_float   ? "it takes floating-point numbers"
                           : test == is_index ? "indices must be int32 or int64"
                           : test == is_bool  ? "a condition must be bool"
                                              : "it does not take that type");
    return x;
  }

  int axis(const Value& x) const {
    const int64_t axis = node_.integer("axis");
    check(axis >= 0 && axis < x.rank(), "the axis is out of range");
    return static_cast<int>(axis);
  }

  DType dtype() const {
    const auto dtype = static_cast<DType>(node_.integer("dtype"));
    check(is_any(dtype), "dtype is not a type");
    return dtype;
  }

  // Of the operands from `start` on, which share a type.
  Type combined(Test test, size_t start = 0) const {
    const Value &a = operand(start, test), &b = operand(start + 1, test);
    check(a.dtype() == b.dtype(), "the operands must be of one type");
    return {a.dtype(), broadcast(a.shape(), b.shape())};
  }

  // An optional vector that goes with x.
  void parameter(int index, DType dtype, const Dim& width) const {
    const Value* x = node_.operands[index];
    check(x == nullptr || (x->shape() == Shape{width} && (x->dtype() == dtype || x->dtype() == DType::kFloat32)),
          "a scale or bias must be a vector of the output's width, of its type or float32");
  }

  Type reshape() const {
    const Value& x = operand(0);
    const Dim difference = product(x.shape()) - product(node_.dims("shape"));
    check(!difference.is_constant() || difference == 0, "the counts of elements differ");
    return {x.dtype(), node_.dims("shape")};
  }

  Type transpose() const {
    const Value& x = operand(0);
    const Integers& permutation = node_.integers("permutation");
    check(std::ssize(permutation) == x.rank(), "the permutation must name each axis once");
    Type type{x.dtype(), {}};
    for (const int64_t axis : permutation) {
      check(axis >= 0 && axis < x.rank() && std::count(permutation.begin(), permutation.end(), axis) == 1,
            "the permutation must name each axis once");
      type.shape.push_back(x.shape()[axis]);
    }
    return type;
  }

  Type slice() const {
    const Value& x = operand(0);
    const Shape &starts = node_.dims("starts"), &steps = node_.dims("steps"), &shape = node_.dims("shape");
    check(std::ssize(starts) == x.rank() && steps.size() == starts.size() && shape.size() == starts.size(),
          "each axis needs a start, a step and a size");
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (shape[axis].least() <= 0) continue;
      for (const Dim& index : {starts[axis], starts[axis] + (shape[axis] - 1) * steps[axis]}) {
        check(index.most() >= 0 && index.least() < x.size(axis).most(), "it reaches outside its operand");
      }
    }
    return {x.dtype(), shape};
  }

  Type concat() const {
    Type type = operand(0).type;
    const int joint = axis(operand(0));
    Dim total = 0;
    for (size_t i = 0; i < node_.operands.size(); ++i) {
      const Value& x = operand(i);
      check(x.rank() == std::ssize(type.shape), "the operands must be of one rank");
      type.shape[joint] = x.size(joint);
      check(x.type == type, "the operands may differ only in their size along the axis");
      total = total + x.size(joint);
    }
    type.shape[joint] = total;
    return type;
  }

  Type gather() const {
    const Value &x = operand(0), &indices = operand(1, is_index);
    if (node_.op == Op::kGather) {
      return {x.dtype(), joined(joined(first(x, axis(x)), indices.shape()), from(x, axis(x) + 1))};
    }
    if (node_.op == Op::kGatherElements) {
      check(indices.rank() == x.rank(), "the indices must have the operand's rank");
      for (int other = 0; other < x.rank(); ++other) {
        check(other == axis(x) || indices.size(other).least() <= x.size(other).most(), "there are too many indices");
      }
      return {x.dtype(), indices.shape()};
    }
    check(indices.rank() >= 1 && indices.size(-1).is_constant() && indices.size(-1).constant() <= x.rank(),
          "the last size of the indices must be fixed, and at most the operand's rank");
    const auto depth = static_cast<int>(indices.size(-1).constant());
    return {x.dtype(), joined(first(indices, indices.rank() - 1), from(x, depth))};
  }

  Type reduce() const {
    const Value& x = operand(0, node_.op == Op::kReduceMax || node_.op == Op::kReduceMin ? is_any : is_number);
    const Shape& shape = node_.dims("shape");
    check(std::ssize(shape) == x.rank(), "the result must have the operand's rank");
    for (int axis = 0; axis < x.rank(); ++axis) {
      check(!shape[axis].is_constant() || shape[axis] == 1 || shape[axis] == x.size(axis), "a size must stay or be 1");
    }
    return {x.dtype(), shape};
  }

  Type matmul() const {
    const Value &a = operand(0, is_float), &b = operand(1, is_float);
    check(a.dtype() == b.dtype(), "the operands must be of one type");
    check(a.rank() >= 2 && b.rank() >= 2 && a.size(-1) == b.size(-2), "the shapes must be [..., m, k] and [..., k, n]");
    const Shape batch = broadcast(joined(first(a, a.rank() - 2), {}), joined(first(b, b.rank() - 2), {}));
    return {a.dtype(), joined(batch, Shape{a.size(-2), b.size(-1)})};
  }

  Type linear() const {
    const Value &x = operand(operand::kLinearX, is_float), &weight = operand(operand::kLinearWeight, is_float);
    const int in = node_.integer("transposed") != 0 ? 0 : 1;
    check(x.rank() >= 1 && weight.rank() == 2 && weight.size(in) == x.size(-1) && weight.dtype() == x.dtype(),
          "the weight must be a matrix of x's type and width");
    parameter(operand::kLinearBias, x.dtype(), weight.size(1 - in));
    return {x.dtype(), joined(first(x, x.rank() - 1), Shape{weight.size(1 - in)})};
  }

  Type norm() const {
    const Value& x = operand(operand::kNormX, is_float);
    check(x.rank() >= 1, "x needs an axis");
    for (const int index : {operand::kNormScale, operand::kNormBias, operand::kNormXBias}) {
      parameter(index, x.dtype(), x.size(-1));
    }
    const Value* residual = node_.operands[operand::kNormResidual];
    check(residual == nullptr || residual->type == x.type, "the residual must have x's type and shape");
    return x.type;
  }

  Type embedding_norm() const {
    const size_t count = node_.operands.size();
    check(count >= 4 && count <= 10 && count % 2 == 0, "it takes one to four pairs of ids and table");
    const Value& table = operand(operand::kEmbeddingFirstIds + 1, is_float);
    Shape shape;
    for (size_t i = operand::kEmbeddingFirstIds; i < count; i += 2) {
      const Value& other = operand(i + 1);
      check(other.rank() == 2 && other.dtype() == table.dtype() && other.size(1) == table.size(1),
            "the tables must be matrices of one type and width");
      shape = broadcast(shape, operand(i, is_index).shape());
    }
    parameter(operand::kEmbeddingScale, table.dtype(), table.size(1));
    parameter(operand::kEmbeddingBias, table.dtype(), table.size(1));
    return {table.dtype(), joined(shape, from(table, 1))};
  }

  Type attention() const {
    const Value &q = operand(operand::kQuery, is_float), &k = operand(operand::kKey), &v = operand(operand::kValue);
    const bool packed = node_.operands[operand::kAttentionOffsets] != nullptr;
    const int rank = packed ? 3 : 4;
    check((q.rank() == rank || q.rank() == 4) && k.rank() == rank && v.rank() == rank && k.dtype() == q.dtype() &&
              v.dtype() == q.dtype(),
          "q, k and v must be of one type, and of rank 4, or 3 if packed");
    const Value& queries = packed ? mask(operand::kAttentionMask) : q;
    const bool has_same_rows =
        q.rank() == rank ? q.size(0) == k.size(0) : std::ranges::equal(first(q, 2), queries.shape());
    check(has_same_rows && q.size(-1) == k.size(-1) && std::ranges::equal(first(k, rank - 1), first(v, rank - 1)),
          "the sizes of q, k and v do not agree");
    const Dim &heads = q.size(-2), &kv_heads = k.size(-2);
    check(heads / kv_heads * kv_heads == heads, "q's count of heads must be a multiple of k's");
    const Shape scores{queries.size(0), heads, queries.size(1), packed ? queries.size(1) : k.size(1)};
    const auto is_bias = [&](const Value& x) { return x.dtype() == q.dtype() || x.dtype() == DType::kFloat32; };
    if (const Value* bias = node_.operands[operand::kAttentionBias]) {
      check(
          (is_bias(*bias) || is_bool(bias->dtype())) && bias->rank() <= 4 && broadcast(scores, bias->shape()) == scores,
          "the bias must broadcast to [batch, heads, queries, keys], and be of q's type, float32 or bool");
    }
    if (const Value* table = node_.operands[operand::kRelativeBias]) {
      check(is_bias(*table) && table->rank() == 2 && (table->size(0) == 1 || table->size(0) == heads),
            "the relative bias must be [heads or 1, 2R + 1], of q's type or float32");
    }
    return {q.dtype(), joined(first(q, q.rank() - 1), from(v, rank - 1))};
  }

  // The mask at `index`, whose offsets come next if the node has them.
  const Value& mask(size_t index) const {
    const Value& x = operand(index, is_mask);
    check(x.rank() == 2, "the mask must be [batch, length]");
    if (node_.op != Op::kOffsets) {
      const Node* offsets = operand(index + 1).producer;
      check(offsets != nullptr && offsets->op == Op::kOffsets && offsets->operands[0]->shape() == x.shape(),
            "the offsets must be those of the mask");
    }
    return x;
  }

  Type pack() const {
    const Value &x = operand(0), &kept = mask(1);
    const Shape& tokens = operand(2).producer->dims("tokens");
    if (node_.op == Op::kUnpack) {
      check(x.rank() >= 1 && x.size(0) == tokens[0], "x must have a row for each token");
      return {x.dtype(), joined(kept.shape(), from(x, 1))};
    }
    check(x.rank() >= 2 && broadcast(kept.shape(), joined(first(x, 2), {})) == kept.shape(),
          "x's first two axes must broadcast to the mask");
    return {x.dtype(), joined(tokens, from(x, 2))};
  }

  Type output() const;

 private:
  const Node& node_;
};

Type Checker::output() const {
  switch (node_.op) {
    // clang-format off
    case Op::kNegate: case Op::kAbs: case Op::kSign:
      return operand(0, is_number).type;
    case Op::kSqrt: case Op::kExp: case Op::kLog: case Op::kErf: case Op::kTanh: case Op::kSigmoid: case Op::kSin:
    case Op::kCos: case Op::kFloor: case Op::kCeil: case Op::kActivation:
      return operand(0, is_float).type;
    case Op::kAdd: case Op::kSubtract: case Op::kMultiply: case Op::kDivide: case Op::kMin: case Op::kMax:
    case Op::kRemainder:
      return combined(is_number);
    case Op::kEqual: case Op::kLess: case Op::kLessOrEqual:
      return {DType::kBool, combined(is_any).shape};
    case Op::kAnd: case Op::kOr:
      return combined(is_bool);
    case Op::kGather: case Op::kGatherElements: case Op::kGatherNd:
      return gather();
    case Op::kReduceSum: case Op::kReduceMean: case Op::kReduceMax: case Op::kReduceMin:
      return reduce();
    case Op::kPack: case Op::kUnpack:
      return pack();
    // clang-format on
    case Op::kIsNan:
      return {DType::kBool, operand(0, is_float).shape()};
    case Op::kNot:
      return operand(0, is_bool).type;
    case Op::kCast:
      return {dtype(), operand(0).shape()};
    case Op::kPower:
      return {operand(0, is_number).dtype(), broadcast(operand(0).shape(), operand(1, is_number).shape())};
    case Op::kWhere:
      return {operand(1).dtype(), broadcast(operand(0, is_bool).shape(), combined(is_any, 1).shape)};
    case Op::kReshape:
      return reshape();
    case Op::kTranspose:
      return transpose();
    case Op::kExpand:
      check(broadcast(operand(0).shape(), node_.dims("shape")) == node_.dims("shape"), "it cannot shrink an axis");
      return {operand(0).dtype(), node_.dims("shape")};
    case Op::kSlice:
      return slice();
    case Op::kConcat:
      return concat();
    case Op::kRange:
      check(node_.dims("shape").size() == 1, "a range has one axis");
      return {DType::kInt64, node_.dims("shape")};
    case Op::kSizes:
      check(product(node_.dims("shape")) == std::ssize(node_.dims("elements")) && !is_float(dtype()),
            "the elements must be integers that fill the shape");
      return {dtype(), node_.dims("shape")};
    case Op::kCumulativeSum:
    case Op::kSoftmax:
      axis(operand(0, node_.op == Op::kSoftmax ? is_float : is_number));
      return operand(0).type;
    case Op::kMatMul:
      return matmul();
    case Op::kLinear:
      return linear();
    case Op::kNorm:
      return norm();
    case Op::kEmbeddingNorm:
      return embedding_norm();
    case Op::kAttention:
      return attention();
    case Op::kOffsets:
      check(node_.dims("tokens").size() == 1 && node_.dims("tokens")[0].symbol_index(), "tokens must be one symbol");
      return {DType::kInt32, {mask(0).size(0) + 1}};
  }
  fail(SERRATE_ERROR_INTERNAL, "operator {} is unknown", static_cast<int>(node_.op));
}

}  // namespace

Shape broadcast(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    Dim& size = result[result.size() - shorter.size() + i];
    if (size == 1) {
      size = shorter[i];
    } else if (shorter[i] != 1 && shorter[i] != size) {
      fail(SERRATE_ERROR_INVALID_ARGUMENT, "the shapes {} and {} do not broadcast", text_of(a), text_of(b));
    }
  }
  return result;
}

std::vector<Type> infer(const Node& node) {
  const Checker checker(node);
  const int operands = traits_of(node.op).operands;
  checker.check(operands == kVariadic || std::ssize(node.operands) == operands, "the count of operands is wrong");
  const Type type = checker.output();
  require_supported(type.shape.size() <= SERRATE_MAX_RANK, "a value has rank {}; the limit is {}", type.shape.size(),
                    SERRATE_MAX_RANK);
  Integers smallest;
  for (const Dim& size : type.shape) smallest.push_back(size.is_constant() ? size.constant() : 1);
  count_elements(smallest);
  return std::vector<Type>(node.op == Op::kNorm || node.op == Op::kEmbeddingNorm ? 2 : 1, type);
}

}  // namespace serrate::graph
