// Validated norm calls.
#pragma once

#include <cstdint>

#include "core/fault.hpp"
#include "core/math/dropout.hpp"
#include "core/problems/strided_rows.hpp"

namespace serrate {

inline constexpr int64_t kEmbeddingNormTag = tag("emb_norm");
inline constexpr int kMaxLookups = 4;
// The kinds "id_0" to "id_3".
SERRATE_HOST_DEVICE constexpr int64_t bad_id(int lookup) { return tag("id_0") + (int64_t{lookup} << 24); }

constexpr DType statistics_type(DType rows) { return rows == DType::kFloat64 ? rows : DType::kFloat32; }

// One value for each column, in the type of the rows or in their statistics type.
struct NormParameter {
  void* data = nullptr;
  DType dtype = DType::kNone;

  SERRATE_HOST_DEVICE explicit operator bool() const { return dtype != DType::kNone; }
};

struct Lookup {
  StridedRows ids;  // One for each row.
  const void* table = nullptr;
  int64_t entries = 0;
  int64_t entry_stride = 0;
  bool wraps = false;  // A negative id counts from the table's end, as in a model's Gather.

  SERRATE_HOST_DEVICE int64_t id(int64_t row) const {
    const int64_t offset = ids.offset(row);
    const int64_t given = ids.dtype == DType::kInt64 ? static_cast<const int64_t*>(ids.data)[offset]
                                                     : static_cast<const int32_t*>(ids.data)[offset];
    return wraps && given < 0 && given >= -entries ? given + entries : given;
  }
  SERRATE_HOST_DEVICE bool holds(int64_t entry) const { return entry >= 0 && entry < entries; }
};

// What the forward and the backward pass have in common.
struct NormRows {
  DType dtype = DType::kNone;
  bool is_rms = false;
  int64_t rows = 0;
  int64_t width = 0;
  double epsilon = 0;
  NormParameter scale;
  Dropout dropout;
  StridedRows x, mean, variance;
};

// The rows are the sum of the look-ups if there is any, and else residual + dropout(x + x_bias).
struct NormProblem : NormRows {
  NormParameter bias, x_bias;
  StridedRows residual, sum, out, out_scales;  // Without `out`, only the sum is wanted.
  int32_t lookup_count = 0;
  Lookup lookups[kMaxLookups];
};

struct NormBackwardProblem : NormRows {
  StridedRows grad_out, grad_sum, grad_x, grad_residual;
  NormParameter grad_scale, grad_bias, grad_x_bias;

  // The gradients that are sums over the rows, in the order in which back ends keep their partial sums.
  static constexpr int kColumnSums = 3;
  SERRATE_HOST_DEVICE const NormParameter& column_sum(int index) const {
    return index == 0 ? grad_scale : index == 1 ? grad_bias : grad_x_bias;
  }
};

// The carved workspace. Each back end gives it its own types.
struct NormPlan {
  void* row_scratch = nullptr;
  void* column_sums[NormBackwardProblem::kColumnSums] = {};  // Each [parts, width], or null if it is not wanted.
};

}  // namespace serrate
