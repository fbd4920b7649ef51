// From checked tensors to rows.
#pragma once

#include "core/problems/strided_rows.hpp"
#include "core/tensor.hpp"

namespace serrate {

// The product of the sizes of axes [first, end).
int64_t elements_between(const Tensor& tensor, int first, int end);

// The rows that the last `row_rank` axes form; those must have no gaps. An absent tensor gives absent rows.
StridedRows strided_rows(const Tensor& tensor, int row_rank);

// `tensor` must have the sizes of the first `rank` axes of `like`, and no other axis.
const Tensor& require_leading_shape(const Tensor& tensor, const Tensor& like, int rank);

}  // namespace serrate
