#include "ops/common/head_rows.hpp"

#include "core/require.hpp"

namespace serrate {
namespace {

constexpr int64_t kMaxHeads = 65535;
constexpr int64_t kMaxBatch = int64_t{1} << 30;

PageTable check_page_table(const Tensor& table, const Tensor& k) {
  if (!table) return {};
  table.require_dtype({DType::kInt32, DType::kInt64}).require_rank(2, 2, "[batch, columns]");
  k.require_rank(4, 4, "[pages, page_size, heads, dim], as page_table is given");
  require(k.size(1) > 0, "{} has a page size of 0; it must be at least 1", k.name());
  require_supported(k.size(1) <= kMaxSequenceLength, "{} has a page size of {}; the limit is 2^29", k.name(),
                    k.size(1));
  require_supported(k.size(0) <= INT32_MAX, "{} has {} pages; the limit is 2^31 - 1", k.name(), k.size(0));
  return {.data = table.data(),
          .batch_stride = table.stride(0),
          .column_stride = table.stride(1),
          .page_size = static_cast<int32_t>(k.size(1)),
          .pages = static_cast<int32_t>(k.size(0)),
          .is_wide = table.dtype() == DType::kInt64};
}

}  // namespace

const Tensor& require_head_axes(const Tensor& tensor) {
  return tensor.require_rank(3, 4, "[tokens, heads, dim] (packed) or [batch, tokens, heads, dim] (padded)");
}

int32_t head_size(const Tensor& tensor) {
  require(tensor.size(-1) > 0, "{} has head size 0; it must be at least 1", tensor.name());
  require_supported(tensor.size(-1) <= kMaxHeadDim, "{} has head size {}; the limit is {}", tensor.name(),
                    tensor.size(-1), kMaxHeadDim);
  return static_cast<int32_t>(tensor.size(-1));
}

int32_t head_count(const Tensor& tensor) {
  require_supported(tensor.size(-2) <= kMaxHeads, "{} has {} heads; the limit is {}", tensor.name(), tensor.size(-2),
                    kMaxHeads);
  return static_cast<int32_t>(tensor.size(-2));
}

HeadRows head_rows(const Tensor& tensor) {
  tensor.require_contiguous_rows();
  return {tensor.data(), is_packed(tensor) ? 0 : tensor.stride(0), tensor.stride(-3), tensor.stride(-2)};
}

const Tensor& require_rows_like(const Tensor& tensor, const Tensor& like, int64_t heads, int64_t dim) {
  if (is_packed(like)) return tensor.require_shape({like.size(0), heads, dim}, "[tokens, heads, value_dim]");
  return tensor.require_shape({like.size(0), like.size(1), heads, dim}, "[batch, tokens, heads, value_dim]");
}

OutputShape lse_shape(const Tensor& q) {
  return OutputShape(q).as(DType::kFloat32).without_last(1).with_size(-2, q.size(-2)).with_size(-1, q.size(-3));
}

HeadRows check_lse(const Tensor& lse, const Tensor& q) {
  if (!lse) return {};
  lse_shape(q).require_of(lse.require_dtype({DType::kFloat32}),
                          is_packed(q) ? "[heads, tokens]" : "[batch, heads, tokens]");
  return {lse.data(), is_packed(q) ? 0 : lse.stride(0), lse.stride(-1), lse.stride(-2)};
}

std::pair<AttentionSide, int64_t> check_side(const Tensor& rows, const Tensor& offsets, const Tensor& lengths) {
  const AttentionSide side{index_array(offsets), index_array(lengths), rows.size(-3), is_packed(rows)};
  int64_t batch = side.is_packed ? 1 : rows.size(0);
  if (offsets) {
    require(side.is_packed, "{} is given, but {} is padded (rank 4); padded input takes lengths", offsets.name(),
            rows.name());
    require(offsets.size(0) > 0, "{} is empty; it must have batch + 1 entries", offsets.name());
    batch = offsets.size(0) - 1;
  }
  if (lengths) {
    require(offsets || !side.is_packed || lengths.size(0) == 1,
            "{} has {} entries, but {} is packed (rank 3) and has no offsets; packed input takes offsets",
            lengths.name(), lengths.size(0), rows.name());
    lengths.require_shape({batch}, "[batch]");
  }
  require_supported(batch <= kMaxBatch, "the batch has {} sequences; the limit is 2^30", batch);
  return {side, batch};
}

HeadScales check_scales(const Tensor& scales, const Tensor& rows) {
  if (!scales) return {};
  require(rows.dtype() == DType::kFloat8, "{} is given, but {} is {}; only FP8 has scales", scales.name(), rows.name(),
          name_of(rows.dtype()));
  scales.require_dtype({DType::kFloat32}).require_rank(0, 1, "[1] or [heads]");
  require(scales.elements() == 1 || scales.elements() == rows.size(-2),
          "{} has {} entries; it must have 1, or {} for the heads of {}", scales.name(), scales.elements(),
          rows.size(-2), rows.name());
  return {static_cast<const float*>(scales.data()), scales.rank() == 0 ? 0 : scales.stride(0)};
}

CacheFormat check_cache_format(const CacheTensors& cache) {
  return {check_page_table(cache.page_table, cache.k),
          {},
          check_scales(cache.k_scale, cache.k),
          check_scales(cache.v_scale, cache.k),
          cache.k.dtype() == DType::kFloat8};
}

int64_t cache_capacity(const CacheTensors& cache) {
  const int64_t columns = cache.page_table ? lesser<int64_t>(cache.page_table.size(1), kMaxSequenceLength) : 1;
  return lesser<int64_t>(columns * cache.k.size(1), kMaxSequenceLength);
}

}  // namespace serrate
