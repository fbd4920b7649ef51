// A model's products, with the steps on each row that come before or after them. Only the Hopper path runs these.
#pragma once

#include "core/problems/linear.hpp"

namespace serrate {

// How the products of some size take in their neighbours.
enum class Fusion : uint8_t {
  kNone,
  kFewRows,  // One at a time, and no result is quantised.
  kParts,    // Only with a norm, which then adds up the parts of the depth.
  kChain,    // Several in one launch.
};

// In elements. Within a tile, the kernels count in 32 bits.
inline constexpr int64_t kMostFusedStride = 1 << 24;

// The norm of the product, or of its sum with a residual. The parameters are constants.
struct FusedNorm {
  DType dtype = DType::kNone;  // Of the terms and the sum.
  bool is_rms = false;
  float epsilon = 0;
  InputMatrix residual;
  OutputRows sum;  // It may be the residual's own rows.
  StridedVector scale, bias;

  SERRATE_HOST_DEVICE explicit operator bool() const { return dtype != DType::kNone; }
};

// The RMS norm of each head in the columns up to `end`, from the end of the one before. Its scale is a dense constant.
struct HeadNorm {
  const void* scale = nullptr;
  DType dtype = DType::kNone;
  int32_t end = 0;
  float epsilon = 0;
};

// Rotary embedding of the first columns, in heads of 2 * pairs. Row r takes row r % positions of the dense tables.
struct FusedRotation {
  const float* cos = nullptr;
  const float* sin = nullptr;
  int32_t positions = 0;
  int32_t pairs = 0;
  int32_t columns = 0;
  HeadNorm query_norm{}, key_norm{};  // They come before it. If there is one, it is both.

  SERRATE_HOST_DEVICE explicit operator bool() const { return pairs != 0; }
  SERRATE_HOST_DEVICE int32_t normed_columns() const { return key_norm.end; }
};

// The result once more, as the next product reads it.
struct QuantizedRows {
  Quantization form;
  void* values = nullptr;  // Dense, like the scales.
  float* scales = nullptr;
  float fixed_scale = 0;  // If not 0, that of every row. Only for FP8, which needs no tight one.

  SERRATE_HOST_DEVICE explicit operator bool() const { return form.dtype != DType::kNone; }
};

// Every matrix has contiguous rows that start on 16 bytes. Apart from 8-bit operands, the types are float32 and one of
// 16 bits. A row stride of 0 stands for a matrix that is absent; so may `out` be, beside quantised rows.
struct FusedProduct {
  LinearProblem product;
  bool is_gated = false;  // The result is the first half of the columns, activated, times the second half.
  FusedNorm norm{};
  FusedRotation rotation{};
  QuantizedRows quantized{};

  SERRATE_HOST_DEVICE int64_t width() const { return is_gated ? product.columns / 2 : product.columns; }
};

// As if they ran one after another.
struct ChainProblem {
  static constexpr int kMostSteps = 4;
  FusedProduct steps[kMostSteps];
  int32_t count = 0;
};

}  // namespace serrate
