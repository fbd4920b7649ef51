#include "graph/ir/operators.hpp"

#include "core/require.hpp"

namespace serrate::graph {
namespace {

struct Row {
  Op op;
  OpTraits traits;
};

constexpr Row kTable[] = {
    {Op::kNegate, {"negate", 1, true, false}},
    {Op::kAbs, {"abs", 1, true, false}},
    {Op::kSign, {"sign", 1, true, false}},
    {Op::kSqrt, {"sqrt", 1, true, false}},
    {Op::kExp, {"exp", 1, true, false}},
    {Op::kLog, {"log", 1, true, false}},
    {Op::kErf, {"erf", 1, true, false}},
    {Op::kTanh, {"tanh", 1, true, false}},
    {Op::kSigmoid, {"sigmoid", 1, true, false}},
    {Op::kSin, {"sin", 1, true, false}},
    {Op::kCos, {"cos", 1, true, false}},
    {Op::kFloor, {"floor", 1, true, false}},
    {Op::kCeil, {"ceil", 1, true, false}},
    {Op::kActivation, {"activation", 1, true, false}},
    {Op::kIsNan, {"is_nan", 1, true, false}},
    {Op::kNot, {"not", 1, true, false}},
    {Op::kCast, {"cast", 1, true, false}},
    {Op::kAdd, {"add", 2, true, true}},
    {Op::kSubtract, {"subtract", 2, true, false}},
    {Op::kMultiply, {"multiply", 2, true, true}},
    {Op::kDivide, {"divide", 2, true, false}},
    {Op::kMin, {"min", 2, true, true}},
    {Op::kMax, {"max", 2, true, true}},
    {Op::kPower, {"power", 2, true, false}},
    {Op::kRemainder, {"remainder", 2, true, false}},
    {Op::kEqual, {"equal", 2, true, true}},
    {Op::kLess, {"less", 2, true, false}},
    {Op::kLessOrEqual, {"less_or_equal", 2, true, false}},
    {Op::kAnd, {"and", 2, true, true}},
    {Op::kOr, {"or", 2, true, true}},
    {Op::kWhere, {"where", 3, true, false}},
    {Op::kReshape, {"reshape", 1, false, false}},
    {Op::kTranspose, {"transpose", 1, false, false}},
    {Op::kExpand, {"expand", 1, false, false}},
    {Op::kSlice, {"slice", 1, false, false}},
    {Op::kConcat, {"concat", kVariadic, false, false}},
    {Op::kGather, {"gather", 2, false, false}},
    {Op::kGatherElements, {"gather_elements", 2, false, false}},
    {Op::kGatherNd, {"gather_nd", 2, false, false}},
    {Op::kRange, {"range", 0, false, false}},
    {Op::kSizes, {"sizes", 0, false, false}},
    {Op::kReduceSum, {"reduce_sum", 1, false, false}},
    {Op::kReduceMean, {"reduce_mean", 1, false, false}},
    {Op::kReduceMax, {"reduce_max", 1, false, false}},
    {Op::kReduceMin, {"reduce_min", 1, false, false}},
    {Op::kCumulativeSum, {"cumulative_sum", 1, false, false}},
    {Op::kSoftmax, {"softmax", 1, false, false}},
    {Op::kMatMul, {"matmul", 2, false, false}},
    {Op::kLinear, {"linear", 3, false, false}},
    {Op::kNorm, {"norm", 5, false, false}},
    {Op::kEmbeddingNorm, {"embedding_norm", kVariadic, false, false}},
    {Op::kAttention, {"attention", 7, false, false}},
    {Op::kOffsets, {"offsets", 1, false, false}},
    {Op::kPack, {"pack", 3, false, false}},
    {Op::kUnpack, {"unpack", 3, false, false}},
};

constexpr bool is_in_order() {
  int next = 0;
  for (const Row& row : kTable) {
    if (static_cast<int>(row.op) != next++) return false;
  }
  return next == static_cast<int>(Op::kUnpack) + 1;
}
static_assert(is_in_order(), "kTable has one row for each Op, in order");

template <class T>
const T* find(const Attributes& attributes, std::string_view name, bool required) {
  const auto found = attributes.find(name);
  if (found == attributes.end() && !required) return nullptr;
  const T* value = found == attributes.end() ? nullptr : std::get_if<T>(&found->second);
  if (value == nullptr) fail(SERRATE_ERROR_INTERNAL, "the attribute {} is missing or of another type", name);
  return value;
}

}  // namespace

const OpTraits& traits_of(Op op) { return kTable[static_cast<int>(op)].traits; }

int64_t integer_of(const Attributes& attributes, std::string_view name) {
  const auto* value = find<int64_t>(attributes, name, false);
  return value == nullptr ? 0 : *value;
}

double number_of(const Attributes& attributes, std::string_view name) {
  const auto* value = find<double>(attributes, name, false);
  return value == nullptr ? 0 : *value;
}

const Integers& integers_of(const Attributes& attributes, std::string_view name) {
  return *find<Integers>(attributes, name, true);
}

const Shape& dims_of(const Attributes& attributes, std::string_view name) {
  return *find<Shape>(attributes, name, true);
}

}  // namespace serrate::graph
