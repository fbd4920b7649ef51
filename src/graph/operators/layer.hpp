// A layer is an operator that lowers to the library's public operations: matmul, or a fused one. Its file in this
// folder says all that inference, the analyses and the executor know of it, and they reach that through layer_of().
#pragma once

#include <array>

#include "graph/ir/graph.hpp"

namespace serrate::graph {

class Magnitudes;
struct Call;
struct TokenAxes;
struct Tokens;

// What an operand is. This decides where its token axes lie, and whether it may be rounded.
enum class Role : uint8_t {
  kOther,       // Shared by all tokens. Also what role_of() gives for an operator that is not a layer.
  kRows,        // Activations, with the output's token axes.
  kScoredRows,  // Rows whose products enter a softmax, which would hide an Inf among them.
  kResidual,    // Rows that are added to the first operand. The sum, a residual stream, is the second output.
  kIds,         // Integers that broadcast to the output's rows, and choose rows of the next operand.
  kScoreTerm,   // A mask, or a term that goes by positions: it is never rounded, and may be beyond float16's range.
  kAngles,      // Sines or cosines, whose leading axes broadcast to the output's. They are never rounded.
  kWeight,
  kWeightScale,  // Of an int8 weight. It is never rounded.
  kScale,
  kBias,
};

// How a constant weight is prepared at load.
struct WeightForm {
  bool transposed;        // The constant is [in, out].
  DType dtype;            // int8 and FP8 quantise it.
  bool is_mixed = false;  // As in Quantization.

  auto operator<=>(const WeightForm&) const = default;
};

struct Layer {
  OpTraits traits;
  std::array<Role, 12> roles;

  // Whether it acts alone on each token of these axes, neither of which is the last. Null if it always does.
  bool (*is_token_wise)(const Node& node, const Tokens& tokens, TokenAxes axes) = nullptr;

  bool is_product = false;  // A matrix product: an exact result needs exact operands, and it can give float32.
  bool normalizes = false;  // Its first output is rows of unit RMS, times the kScale operand, plus the kBias one.
  bool has_float64 = false;
  // Magnitudes::of() along the last axis, for `count` columns from `first` on. Null if nothing is known.
  double (*bound_columns)(Magnitudes& known, const Node& node, int64_t first, const Dim& count,
                          int64_t width) = nullptr;

  // For a constant kWeight operand, which the launch then finds in Step::weight. Null to leave it as it is.
  // `quantized` is the 8-bit type that it may take, if any.
  WeightForm (*weight_form)(const Node& node, DType computed, DType quantized) = nullptr;
  void (*launch)(const Call& call);
};

extern const Layer kMatMulLayer, kLinearLayer, kNormLayer, kEmbeddingNormLayer, kAttentionLayer, kRotaryLayer,
    kPoolLayer, kGatedLinearLayer;

// For any other operator, a Layer that claims nothing.
const Layer& layer_of(Op op);

Role role_of(const Node& node, size_t operand);
bool takes(Op op, Role role);
// The first operand with that role. Null if it is absent, or if there is none.
Value* operand_of(const Node& node, Role role);

}  // namespace serrate::graph
