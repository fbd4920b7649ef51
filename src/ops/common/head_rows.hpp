// Checks of tensors whose rows are divided into heads: q, k, v, their caches and their results.
#pragma once

#include <utility>

#include "core/problems/attention.hpp"
#include "ops/common/operands.hpp"

namespace serrate {

inline bool is_packed(const Tensor& tensor) { return tensor.rank() == 3; }

// The tensor must be packed or padded.
const Tensor& require_head_axes(const Tensor& tensor);
int32_t head_size(const Tensor& tensor);
int32_t head_count(const Tensor& tensor);
HeadRows head_rows(const Tensor& tensor);

// `tensor` must have the leading axes of `like`, and then `heads` rows of `dim`.
const Tensor& require_rows_like(const Tensor& tensor, const Tensor& like, int64_t heads, int64_t dim);

// The log-sum-exp of the rows of `q`. An absent tensor gives absent rows.
OutputShape lse_shape(const Tensor& q);
HeadRows check_lse(const Tensor& lse, const Tensor& q);

// Returns the side and its number of sequences.
std::pair<AttentionSide, int64_t> check_side(const Tensor& rows, const Tensor& offsets, const Tensor& lengths);

// Of FP8 rows: one for all heads, or one for each.
HeadScales check_scales(const Tensor& scales, const Tensor& rows);

struct CacheTensors {
  const Tensor& k;
  const Tensor& page_table;
  const Tensor& k_scale;
  const Tensor& v_scale;
};

CacheFormat check_cache_format(const CacheTensors& cache);
// The most keys that one sequence can have.
int64_t cache_capacity(const CacheTensors& cache);

}  // namespace serrate
