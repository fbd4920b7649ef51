// The operators. Each has one form, whatever the file's opset. No operand is ever a shape, an axis or a bound: those
// are attributes, symbolic where they must be, so every shape follows from the symbols alone.
//
// Notation: name(operands) {attributes} -> outputs. `x?` is optional: a null operand, never a missing one. Axes are
// never negative. Operands broadcast as in NumPy, but only along axes whose size is the constant 1.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "graph/ir/dim.hpp"
#include "graph/ir/variant.hpp"

namespace serrate::graph {

class Checker;
struct Type;

// clang-format off
enum class Op : uint8_t {
  // (x). Floats only, but kNegate, kAbs and kSign take integers too.
  kNegate, kAbs, kSign, kSqrt, kExp, kLog, kErf, kTanh, kSigmoid, kSin, kCos, kFloor, kCeil,
  kActivation,     // (x) {activation}: a SERRATE_ACTIVATION_ value. Floats.
  kIsNan,          // (x) -> bool.
  kNot,            // (x): bool.
  kCast,           // (x) {dtype}. Floats become integers by truncation; all that is not 0 becomes true.

  // (a, b) of one type, which is not bool. Integer division truncates, and by zero gives zero. NaN wins kMin and kMax.
  kAdd, kSubtract, kMultiply, kDivide, kMin, kMax,
  kPower,          // (a, b) -> a's type. b may be of another type.
  kRemainder,      // (a, b), with a's sign, as C's % and fmod. By an integer zero it is zero.
  kEqual, kLess, kLessOrEqual,  // (a, b) of any one type -> bool.
  kAnd, kOr,       // (a, b): bool.
  kWhere,          // (condition, a, b).

  kReshape,        // (x) {shape}. Also Squeeze, Unsqueeze and Flatten.
  kTranspose,      // (x) {permutation}: output axis i is x's axis permutation[i].
  kExpand,         // (x) {shape}: x broadcasts to it.
  kSlice,          // (x) {starts, steps, shape}, a Dim for each axis: out[i] = x[start + i * step]. Steps may be < 0.
  kConcat,         // (x, ...) {axis}.
  // Indices are int32 or int64. Negative ones count from the end; one out of range is a fault.
  kGather,         // (x, indices) {axis}.
  kGatherElements, // (x, indices) {axis} -> the shape of indices.
  kGatherNd,       // (x, indices [..., n]) -> [..., x's axes from n on]. n is constant.
  kRange,          // () {shape: [count]} -> int64: 0, 1, 2, ...
  kSizes,          // () {elements, shape, dtype}: a small integer or bool tensor whose elements are Dims.

  // (x) {shape}: reduces the axes where `shape`, of x's rank, is 1. Of nothing, the max is the type's lowest or -inf.
  kReduceSum, kReduceMean, kReduceMax, kReduceMin,
  kCumulativeSum,  // (x) {axis}: inclusive, forwards.
  kSoftmax,        // (x) {axis}. Floats.

  // (mask [batch, length]) {tokens: [symbol]} -> int32 [batch + 1]. The mask is bool or integer. This gives the
  // symbol its value, the count of mask's elements that are not 0: the one size that depends on large data.
  kOffsets,
  kPack,           // (x [batch or 1, length or 1, ...], mask, offsets) -> [tokens, ...]. Any type.
  kUnpack,         // (x [tokens, ...], mask, offsets) -> [batch, length, ...], with zeros where the mask is 0.
  // (x, offsets) -> x, for an optional operand of a layer. In a run whose offsets count no token it is absent, and
  // nothing is computed that only it needs.
  kIfAny,

  // The layers, which lower to the library's public operations. Each is described by its file in graph/operators/.
  kMatMul, kLinear, kNorm, kEmbeddingNorm, kAttention, kRotary, kPool, kGatedLinear,
};
// clang-format on

// Whether the operator's result is its operand with other strides.
constexpr bool is_view(Op op) { return op >= Op::kReshape && op <= Op::kSlice; }
constexpr bool is_gather(Op op) { return op >= Op::kGather && op <= Op::kGatherNd; }
constexpr bool is_reduction(Op op) { return op >= Op::kReduceSum && op <= Op::kReduceMin; }
constexpr bool is_packing(Op op) { return op >= Op::kOffsets && op <= Op::kIfAny; }
constexpr bool is_layer(Op op) { return op >= Op::kMatMul; }
constexpr bool is_fused(Op op) { return op > Op::kMatMul; }

struct OpTraits {
  const char* name;  // As the dump and the operator counts give it: "matmul", "attention".
  int operands;      // A count, or kVariadic.
  Type (*infer)(const Checker& node);
  bool elementwise = false;  // Each output element comes from the operands' elements at the same, broadcast, index.
  bool commutative = false;
  int outputs = 1;  // All of the type that infer() gives.
};
inline constexpr int kVariadic = -1;

const OpTraits& traits_of(Op op);
inline const char* name_of(Op op) { return traits_of(op).name; }
// What traits_of() gives for a layer. The IR knows no layer, so the table in graph/operators/ defines this.
const OpTraits& layer_traits(Op op);

// permutation is Integers; shape, starts, steps, elements and tokens are Shapes; the others are int64_t or double.
using Attribute = Variant<int64_t, double, Integers, Shape>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

// What a node of a graph and a step of a program have in common.
struct Operation {
  Op op;
  std::string name;  // An excerpt() of the name of the file's node that this one comes from.
  Attributes attributes;

  // An absent integer or double is 0. An absent list, or an attribute of another type, throws.
  int64_t integer(std::string_view key) const;
  double number(std::string_view key) const;
  const Integers& integers(std::string_view key) const;
  const Shape& dims(std::string_view key) const;
};

}  // namespace serrate::graph
