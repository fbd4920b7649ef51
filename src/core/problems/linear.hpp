// Validated dense products and 8-bit conversions, each over one run of evenly spaced rows.
#pragma once

#include <cstdint>

#include "core/dtype.hpp"
#include "core/fault.hpp"
#include "core/math/activation.hpp"
#include "core/math/quantize.hpp"

namespace serrate {

inline constexpr int64_t kMatmulInt8Tag = tag("mm_int8");
inline constexpr int64_t kSumTooLarge = tag("big_sum");  // Its index is the sum's column.

// The longest sum of int8 products that always fits in int32.
inline constexpr int64_t kMaxExactDepth = 131071;

// An input. Strides are in elements, and that of an axis of size 1 may be anything.
struct InputMatrix {
  const void* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
};

// An output, whose rows are contiguous.
struct OutputRows {
  void* data = nullptr;
  int64_t row_stride = 0;
};

// A bias or scales, of a floating-point type. A stride of 0 repeats one value.
struct StridedVector {
  const void* data = nullptr;
  DType dtype = DType::kNone;
  int64_t stride = 1;

  SERRATE_HOST_DEVICE explicit operator bool() const { return dtype != DType::kNone; }
};

enum class WeightLayout : uint8_t {
  kStrided,
  // Prepacked for the CPU, with no strides: int8 by cpu::pack_int8_panels(), and the rest as float32 by
  // cpu::pack_panels().
  kPanels
};

// out = activation((x * transpose(weight)) * row_scale * column_scale + bias). It is one of:
//   a float product     out_dtype is dtype, or in a model float32, and there are no scales
//   an exact product    int8 into int32, with nothing else
//   a quantised product int8 or FP8 into a float type, with both scales
// A plan depends on the types, sizes and strides, and serves any problem that shares them.
struct LinearProblem {
  DType dtype = DType::kNone;  // Of x and weight.
  DType out_dtype = DType::kNone;
  int64_t rows = 0;
  int64_t depth = 0;    // Input features.
  int64_t columns = 0;  // Output features.
  InputMatrix x;        // [rows, depth].
  InputMatrix weight;   // [columns, depth].
  OutputRows out;       // [rows, columns].
  StridedVector bias;   // [columns], of out_dtype or float32.
  StridedVector row_scale, column_scale;
  Activation activation = Activation::kNone;
  bool allow_tf32 = false;
  WeightLayout weight_layout = WeightLayout::kStrided;
  bool has_constant_weight = false;  // No work on the stream writes it, so a kernel may read it before that has ended.

  SERRATE_HOST_DEVICE bool is_empty() const { return rows == 0 || columns == 0; }
  SERRATE_HOST_DEVICE bool is_int8() const { return dtype == DType::kInt8; }
  SERRATE_HOST_DEVICE bool is_quantized() const { return is_int8() || dtype == DType::kFloat8; }
  SERRATE_HOST_DEVICE bool is_exact() const { return out_dtype == DType::kInt32; }
  // Such a product is summed in int64, from slices of the depth.
  bool may_overflow() const { return is_exact() && depth > kMaxExactDepth; }
};

struct QuantizeProblem {
  DType dtype = DType::kNone;  // Of x.
  int64_t rows = 0;
  int64_t width = 0;
  InputMatrix x;  // Its rows are contiguous.
  OutputRows out;
  OutputRows scale;  // One float a row, which is only read if `fixed_scale`.
  bool fixed_scale = false;
  Quantization form{DType::kInt8};

  bool is_empty() const { return rows == 0 || (width == 0 && fixed_scale); }
};

struct DequantizeProblem {
  DType dtype = DType::kNone;  // Of x: int8, FP8 or int32.
  DType out_dtype = DType::kNone;
  int64_t rows = 0;
  int64_t width = 0;
  InputMatrix x;  // Its rows are contiguous.
  OutputRows out;
  StridedVector row_scale, column_scale;

  bool is_empty() const { return rows == 0 || width == 0; }
};

}  // namespace serrate
