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
  kMatMul,         // (a [..., m, k], b [..., k, n]): floats of rank 2 or more, whose leading axes broadcast.

  // The library's own operations, on floats.
  // (x [..., in], weight [out, in], bias? [out]) {activation, transposed}. If transposed, weight is [in, out].
  kLinear,
  // (x, scale?, bias?, residual?, x_bias?) {kind, epsilon} -> out, sum. As serrate_norm() over the last axis; kind is a
  // SERRATE_NORM_ value, and an epsilon of 0 means 0. Parameters are [width], of x's type or float32.
  kNorm,
  // (scale?, bias?, ids, table, ...) {kind, epsilon} -> out, sum. One to four pairs; the ids broadcast together.
  kEmbeddingNorm,
  // (q, k, v, bias?, relative_bias?, mask?, offsets?) {scale, causal, align, softcap}. As serrate_attention(), but a
  // scale of 0 means 0. Padded: q, k, v and the output are [batch, length, heads, dim], with no mask or offsets.
  // Packed: all four, or k and v alone, are [tokens, heads, dim], packed by `mask` and `offsets`. bias [batch or 1,
  // heads or 1, queries or 1, keys or 1] and relative_bias [heads or 1, 2R + 1] go by the place within the sequence.
  // {doubled_keys} tells the report that the attention rule gave each key twice.
  kAttention,
  // (mask [batch, length]) {tokens: [symbol]} -> int32 [batch + 1]. The mask is bool or integer. This gives the
  // symbol its value, the count of mask's elements that are not 0: the one size that depends on large data.
  kOffsets,
  kPack,           // (x [batch or 1, length or 1, ...], mask, offsets) -> [tokens, ...]. Any type.
  kUnpack,         // (x [tokens, ...], mask, offsets) -> [batch, length, ...], with zeros where the mask is 0.
};
// clang-format on

// Where the operands of the fused operators stand.
namespace operand {
enum Linear { kLinearX, kLinearWeight, kLinearBias };
enum Norm { kNormX, kNormScale, kNormBias, kNormResidual, kNormXBias };
enum EmbeddingNorm { kEmbeddingScale, kEmbeddingBias, kEmbeddingFirstIds };
enum Attention { kQuery, kKey, kValue, kAttentionBias, kRelativeBias, kAttentionMask, kAttentionOffsets };
}  // namespace operand

struct OpTraits {
  const char* name;  // As the dump and the operator counts give it: "matmul", "attention".
  int operands;      // 0 to 7, or kVariadic.
  bool elementwise;  // Each output element comes from the operands' elements at the same, broadcast, index.
  bool commutative;
};
inline constexpr int kVariadic = -1;

const OpTraits& traits_of(Op op);
inline const char* name_of(Op op) { return traits_of(op).name; }

// scale, epsilon and softcap are doubles; permutation is Integers; shape, starts, steps, elements and tokens are
// Shapes; the others are int64_t.
using Attribute = Variant<int64_t, double, Integers, Shape>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

// An absent integer or double is 0. An absent list, or an attribute of another type, throws.
int64_t integer_of(const Attributes& attributes, std::string_view name);
double number_of(const Attributes& attributes, std::string_view name);
const Integers& integers_of(const Attributes& attributes, std::string_view name);
const Shape& dims_of(const Attributes& attributes, std::string_view name);

}  // namespace serrate::graph
