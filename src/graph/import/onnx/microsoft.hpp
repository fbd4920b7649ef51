// What the lowerings of ONNX Runtime's own operators, in the domain com.microsoft, share with each other and with
// ONNX's.
#pragma once

#include "graph/import/onnx/lowering.hpp"

namespace serrate::graph::onnx {

std::span<const Lowering> quantized_lowerings();
std::span<const Lowering> microsoft_lowerings();
std::span<const Lowering> microsoft_attention_lowerings();
std::span<const Lowering> microsoft_quantized_lowerings();

// MatMul's product, where a vector stands for a row on the left and a column on the right.
Value* multiply(Call& call, Value* a, Value* b);
// x, or x + bias, which must be a vector.
Value* add_bias(Call& call, Value* x, Value* bias);

// The numbers that 8-bit integers stand for. A zero point may be absent; it and the scale broadcast to the values.
struct Quantized {
  Value *values, *scale, *zero_point;
};
Value* dequantize(Call& call, const Quantized& x);
Value* multiply_quantized(Call& call, const Quantized& a, const Quantized& b);

}  // namespace serrate::graph::onnx
