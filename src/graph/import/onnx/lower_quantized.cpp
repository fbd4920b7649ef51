// Quantised tensors and their products, to the letter. The rules of rules/quantized.cpp match these formulas.
#include <algorithm>

#include "graph/import/onnx/microsoft.hpp"
#include "graph/ir/rounding.hpp"

namespace serrate::graph::onnx {
namespace {

bool is_byte(DType dtype) { return dtype == DType::kInt8 || dtype == DType::kUInt8; }

void require_bytes(const Value* x, const Value* zero_point) {
  require(is_byte(x->dtype()), "a quantised input is {}, not int8 or uint8", x->type.text());
  require(zero_point == nullptr || zero_point->dtype() == x->dtype(), "a zero point must have the type of its values");
}

// round(x) + zero_point, within the range of `dtype`. Both are float32, as is the result.
Value* saturate(Call& call, Value* x, Value* zero_point, DType dtype) {
  const auto number = [&](double value) { return call.scalar(DType::kFloat32, value); };
  const double least = dtype == DType::kInt8 ? INT8_MIN : 0;
  Value* rounder = number(kRounder);
  Value* back = zero_point == nullptr ? rounder : call.add(Op::kSubtract, {rounder, zero_point});
  x = call.add(Op::kSubtract, {call.add(Op::kAdd, {x, rounder}), back});
  return call.add(Op::kMin, {call.add(Op::kMax, {x, number(least)}), number(least + UINT8_MAX)});
}

// The division is in the scale's type.
Value* quantize(Call& call, const Quantized& x, DType dtype) {
  require_supported(is_byte(dtype), "it quantises to {}, and only int8 and uint8 are supported", name_of(dtype));
  require(is_float(x.scale->dtype()), "the scale is {}, not floats", x.scale->type.text());
  Value* steps = call.add(Op::kDivide, {call.cast(x.values, x.scale->dtype()), x.scale});
  Value* zero_point = x.zero_point == nullptr ? nullptr : call.cast(x.zero_point, DType::kFloat32);
  return call.cast(saturate(call, call.cast(steps, DType::kFloat32), zero_point, dtype), dtype);
}

// The first three inputs, in shapes that broadcast: with a scale for the whole, each place on an axis, or each block.
Quantized with_parameters(Call& call) {
  Quantized x{call.input(0), call.input(1), call.optional(2)};
  const int64_t block = call.integer("block_size", 0);
  require(block >= 0, "block_size is {}; it must not be negative", block);
  const bool is_whole = x.scale->rank() == 0 || (x.scale->rank() == 1 && x.scale->size(0) == 1);
  const int axis = is_whole ? 0 : call.axis(x.values->rank(), 1);
  call.ignore("axis");
  require(is_whole || x.scale->rank() == (block == 0 ? 1 : x.values->rank()), "the scale is {}, which does not fit {}",
          x.scale->type.text(), x.values->type.text());
  const Shape shape = x.values->shape(), scales = x.scale->shape();
  const auto split = [&](Shape sizes, const Dim& count) {
    sizes[axis] = scales[axis];
    sizes.insert(sizes.begin() + axis + 1, count);
    return sizes;
  };
  const bool has_blocks = block != 0 && !is_whole, splits = has_blocks && shape[axis] == scales[axis] * block;
  if (splits) x.values = call.reshape(x.values, split(shape, block));
  for (Value** parameter : {&x.scale, &x.zero_point}) {
    if (*parameter == nullptr) continue;
    if (!has_blocks) {
      Shape column(is_whole ? 0 : shape.size() - axis, 1);
      if (!is_whole) column[0] = shape[axis];
      *parameter = call.reshape(*parameter, column);
    } else if (splits) {
      *parameter = call.reshape(*parameter, split(scales, 1));
    } else {
      Value* blocks = call.add(Op::kDivide, {call.range(shape[axis]), call.size(block)});
      *parameter = call.add(Op::kGather, {*parameter, blocks}, {{"axis", axis}});
    }
  }
  return x;
}

Values quantize_linear(Call& call) {
  call.ignore("saturate");  // It is for 8-bit floats only.
  Quantized x = with_parameters(call);
  const int64_t wanted = call.integer("output_dtype", 0), precision = call.integer("precision", 0);
  const DType dtype = wanted != 0 ? to_dtype(wanted) : x.zero_point ? x.zero_point->dtype() : DType::kUInt8;
  require(x.zero_point == nullptr || x.zero_point->dtype() == dtype, "the zero point must be of output_dtype");
  if (x.scale->dtype() == DType::kInt32) x.scale = call.cast(x.scale, DType::kFloat32);
  if (precision != 0) x.scale = call.cast(x.scale, to_dtype(precision));
  return {call.reshape(quantize(call, x, dtype), call.input(0)->shape())};
}

Values dequantize_linear(Call& call) {
  Quantized x = with_parameters(call);
  if (const int64_t wanted = call.integer("output_dtype", 0)) x.scale = call.cast(x.scale, to_dtype(wanted));
  return {call.reshape(dequantize(call, x), call.input(0)->shape())};
}

Values dynamic_quantize_linear(Call& call) {
  Value* x = call.input(0);
  require(x->dtype() == DType::kFloat32, "its input is {}, not float32", x->type.text());
  Value* zero = call.scalar(DType::kFloat32, 0);
  const auto extreme = [&](Op reduction, Op with_zero) {
    return call.add(with_zero, {call.reshape(call.add(reduction, {x}, {{"shape", Shape(x->rank(), 1)}}), {}), zero});
  };
  Value* least = extreme(Op::kReduceMin, Op::kMin);
  Value* span = call.add(Op::kSubtract, {extreme(Op::kReduceMax, Op::kMax), least});
  Value* step = call.add(Op::kDivide, {span, call.scalar(DType::kFloat32, UINT8_MAX)});
  // The mark tells the rules that this scale leaves no element out of range.
  Value* scale = call.add(Op::kWhere, {call.add(Op::kEqual, {span, zero}), call.scalar(DType::kFloat32, 1), step},
                          {{"dynamic_scale", int64_t{1}}});
  Value* zero_point = quantize(call, {call.add(Op::kNegate, {least}), scale, nullptr}, DType::kUInt8);
  return {quantize(call, {x, scale, zero_point}, DType::kUInt8), scale, zero_point};
}

// A vector of parameters of a left operand has one for each row.
Value* by_rows(Call& call, Value* parameter) {
  if (parameter == nullptr || parameter->rank() != 1) return parameter;
  return call.reshape(parameter, parameter->size(0) == 1 ? Shape{} : Shape{parameter->size(0), 1});
}

Value* centre(Call& call, Value* x, Value* zero_point, DType dtype) {
  x = call.cast(x, dtype);
  return zero_point == nullptr ? x : call.add(Op::kSubtract, {x, call.cast(zero_point, dtype)});
}

// A weight is int8 if it is symmetric, which is when its zero points are the middle of its type.
Value* centre_weight(Call& call, Value* weight, Value* zero_point) {
  const std::optional<Constant> known = zero_point ? zero_point->constant : Constant::scalar(weight->dtype(), 0);
  const bool is_symmetric = known && known->uniform() == (weight->dtype() == DType::kInt8 ? 0 : 128);
  if (is_symmetric && weight->dtype() == DType::kInt8) return weight;
  return call.cast(centre(call, weight, zero_point, DType::kInt32), is_symmetric ? DType::kInt8 : DType::kInt32);
}

Value* multiply_integers(Call& call, const Quantized& a, const Quantized& b) {
  require_bytes(a.values, a.zero_point);
  require_bytes(b.values, b.zero_point);
  return multiply(call, centre(call, a.values, by_rows(call, a.zero_point), DType::kInt32),
                  centre_weight(call, b.values, b.zero_point));
}

Values matmul_integer(Call& call) {
  return {
      multiply_integers(call, {call.input(0), nullptr, call.optional(2)}, {call.input(1), nullptr, call.optional(3)})};
}

Values matmul_integer_to_float(Call& call) {
  Value* product = multiply_quantized(call, {call.input(0), call.input(2), call.optional(4)},
                                      {call.input(1), call.input(3), call.optional(5)});
  return {add_bias(call, product, call.optional(6))};
}

Values dynamic_quantize_matmul(Call& call) {
  const Values a = dynamic_quantize_linear(call);
  Value* product = multiply_quantized(call, {a[0], a[1], a[2]}, {call.input(1), call.input(2), call.optional(3)});
  return {add_bias(call, product, call.optional(4))};
}

// The bytes of an input that must be a constant, perhaps reshaped, of so many elements.
const Constant& stored(Call& call, size_t index, const char* name, int64_t elements) {
  const Value* x = call.input(index);
  if (x->producer != nullptr && x->producer->op == Op::kReshape) x = x->producer->operands[0];
  require_supported(x->constant.has_value(), "its input {} must be a constant", name);
  require(x->constant->elements() == elements, "its input {} is {}; it must have {} elements", name, x->type.text(),
          elements);
  return *x->constant;
}

// Rows of numbers of a few bits, the low ones of a byte first, with a scale and a zero point for each block of a row.
class Blocks {
 public:
  Blocks(Call& call, int64_t absent_block)
      : call_(call), bits_(call.integer("bits", 4)), block_(call.integer("block_size", absent_block)) {
    require_supported(bits_ == 2 || bits_ == 4 || bits_ == 8, "bits is {}, and only 2, 4 and 8 are supported", bits_);
    require(block_ > 0 && block_ <= INT32_MAX && block_ % 8 == 0, "block_size is {}; it must be a multiple of 8",
            block_);
  }

  int64_t per_byte() const { return 8 / bits_; }
  int64_t bytes_of_whole_blocks(int64_t width) const { return count(width) * block_ / per_byte(); }

  // [rows, width], of the scales' type. The scales are input 2, and the zero points input 3.
  Value* unpack(size_t index, int64_t rows, int64_t row_bytes, int64_t width) const {
    const int64_t blocks = count(width), zero_bytes = (blocks + per_byte() - 1) / per_byte();
    const Constant& values = stored(call_, index, "of weights", count_elements(Integers{rows, row_bytes}));
    const Constant& scales = stored(call_, 2, "scales", rows * blocks);
    require_supported(values.dtype() == DType::kUInt8, "the weights are {}, not uint8", name_of(values.dtype()));
    require(is_float(scales.dtype()), "the scales are {}, not floats", name_of(scales.dtype()));
    const Value* given = call_.optional(3);
    const bool are_packed = given != nullptr && given->dtype() == DType::kUInt8;
    const Constant* zeros =
        given ? &stored(call_, 3, "zero_points", rows * (are_packed ? zero_bytes : blocks)) : nullptr;
    Constant result(scales.dtype(), {rows, width});
    auto* floats = result.dtype() == DType::kFloat32 ? static_cast<float*>(result.mutable_data()) : nullptr;
    for (int64_t index_of_block = 0; index_of_block < rows * blocks; ++index_of_block) {
      const int64_t row = index_of_block / blocks, block = index_of_block % blocks;
      const double scale = scales.number(index_of_block);
      const double zero = zeros == nullptr ? 1 << (bits_ - 1)
                          : are_packed     ? field(*zeros, row * zero_bytes, block)
                                           : zeros->number(index_of_block);
      for (int64_t i = block * block_; i < std::min(width, (block + 1) * block_); ++i) {
        const double value = (field(values, row * row_bytes, i) - zero) * scale;
        if (floats != nullptr) {
          floats[row * width + i] = static_cast<float>(value);
        } else {
          result.set(row * width + i, value);
        }
      }
    }
    return call_.constant(std::move(result));
  }

 private:
  int64_t count(int64_t width) const { return (width + block_ - 1) / block_; }
  int field(const Constant& bytes, int64_t start, int64_t index) const {
    const int64_t bit = index * bits_;
    return (static_cast<const uint8_t*>(bytes.data())[start + (bit >> 3)] >> (bit & 7)) & ((1 << bits_) - 1);
  }

  Call& call_;
  int64_t bits_, block_;
};

Values matmul_n_bits(Call& call) {
  call.ignore("accuracy_level");  // It allows less precision than floats have, and demands nothing.
  require_supported(call.integer("weight_prepacked", 0) == 0, "weight_prepacked is not supported");
  require_supported(call.optional(4) == nullptr, "the input g_idx is not supported");
  const int64_t depth = call.integer("K"), columns = call.integer("N");
  require(depth > 0 && columns > 0 && depth <= INT32_MAX, "K is {} and N is {}; they must be sizes", depth, columns);
  const Blocks blocks(call, 0);
  Value* weight = blocks.unpack(1, columns, blocks.bytes_of_whole_blocks(depth), depth);
  return {add_bias(call, multiply(call, call.input(0), call.transpose(weight, {1, 0})), call.optional(5))};
}

Values gather_block_quantized(Call& call) {
  const std::optional<Integers> shape = to_integers(call.input(0)->shape());
  const int64_t along = call.integer("quantize_axis", 1);
  require_supported(shape && shape->size() == 2 && call.integer("gather_axis", 0) == 0 && (along == 1 || along == -1),
                    "only a matrix with a gather_axis of 0 and a quantize_axis of 1 is supported");
  const Blocks blocks(call, 128);
  Value* table = blocks.unpack(0, shape->front(), shape->back(), shape->back() * blocks.per_byte());
  return {call.add(Op::kGather, {table, call.input(1)}, {{"axis", 0}})};
}

constexpr Lowering kLowerings[] = {
    {"DequantizeLinear", dequantize_linear, 3},
    {"DynamicQuantizeLinear", dynamic_quantize_linear, 1},
    {"MatMulInteger", matmul_integer, 4, 10},
    {"QuantizeLinear", quantize_linear, 3},
};

constexpr Lowering kMicrosoftLowerings[] = {
    {"DequantizeLinear", dequantize_linear, 3},
    {"DynamicQuantizeMatMul", dynamic_quantize_matmul, 5},
    {"GatherBlockQuantized", gather_block_quantized, 4},
    {"MatMulIntegerToFloat", matmul_integer_to_float, 7},
    {"MatMulNBits", matmul_n_bits, 6},
    {"QuantizeLinear", quantize_linear, 3},
};

}  // namespace

Value* dequantize(Call& call, const Quantized& x) {
  if (x.values->dtype() != DType::kInt32) require_bytes(x.values, x.zero_point);
  require(is_float(x.scale->dtype()), "the scale is {}, not floats", x.scale->type.text());
  // Every float type holds the difference of two bytes.
  const DType dtype = x.values->dtype() == DType::kInt32 ? DType::kFloat32 : x.scale->dtype();
  Value* steps = centre(call, x.values, x.zero_point, dtype);
  return call.cast(call.add(Op::kMultiply, {steps, call.cast(x.scale, dtype)}), x.scale->dtype());
}

Value* multiply_quantized(Call& call, const Quantized& a, const Quantized& b) {
  require(is_float(a.scale->dtype()), "the scale is {}, not floats", a.scale->type.text());
  Value* sums = call.cast(multiply_integers(call, a, b), DType::kFloat32);
  Value* scale = call.add(Op::kMultiply,
                          {call.cast(by_rows(call, a.scale), DType::kFloat32), call.cast(b.scale, DType::kFloat32)});
  return call.cast(call.add(Op::kMultiply, {sums, scale}), a.scale->dtype());
}

std::span<const Lowering> quantized_lowerings() { return kLowerings; }
std::span<const Lowering> microsoft_quantized_lowerings() { return kMicrosoftLowerings; }

}  // namespace serrate::graph::onnx
