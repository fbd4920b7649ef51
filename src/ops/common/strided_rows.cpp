#include "ops/common/strided_rows.hpp"

#include <algorithm>

#include "core/layout_error.hpp"

namespace serrate {

int64_t elements_between(const Tensor& tensor, int first, int end) {
  int64_t product = 1;
  for (int axis = first; axis < end; ++axis) product *= tensor.size(axis);
  return product;
}

StridedRows strided_rows(const Tensor& tensor, int row_rank) {
  if (!tensor) return {};
  if (row_rank > 0) tensor.require_contiguous_rows();
  require_layout(tensor.gapless_rank() >= row_rank, tensor.name(),
                 "has gaps within its last {} axes; together they must be contiguous", row_rank);
  StridedRows rows{tensor.data(), 0, tensor.dtype()};
  int64_t covered = 1;  // The rows that rows.stride reaches so far.
  for (int axis = tensor.rank() - row_rank - 1; axis >= 0 && tensor.elements() > 0; --axis) {
    if (tensor.size(axis) == 1) continue;
    if (covered > 1 && tensor.stride(axis) != covered * rows.stride) {
      rows.folds[rows.fold_count++] = {covered, rows.stride};
      covered = 1;
    }
    if (covered == 1) rows.stride = tensor.stride(axis);
    covered *= tensor.size(axis);
  }
  return rows;
}

const Tensor& require_leading_shape(const Tensor& tensor, const Tensor& like, int rank) {
  const int64_t* shape = like.raw().shape;
  if (tensor.require_present().rank() == rank && std::equal(shape, shape + rank, tensor.raw().shape)) return tensor;
  if (rank == like.rank()) {
    fail(SERRATE_ERROR_INVALID_ARGUMENT, "{} has shape {}; it must have the shape of {}, {}", tensor.name(),
         tensor.shape_text(), like.name(), like.shape_text());
  }
  fail(SERRATE_ERROR_INVALID_ARGUMENT, "{} has shape {}; it must be the first {} axes of {}, whose shape is {}",
       tensor.name(), tensor.shape_text(), rank, like.name(), like.shape_text());
}

}  // namespace serrate
