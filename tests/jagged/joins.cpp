#include "jagged/joins.hpp"

#include <algorithm>

namespace jagged {
namespace {

Array with_unused_rows(Array rows, const Batch& batch, double value) {
  const int64_t width = rows.shape[1];
  std::fill_n(rows.values.begin(), batch.offsets.front() * width, value);
  std::fill(rows.values.begin() + batch.offsets.back() * width, rows.values.end(), value);
  return rows;
}

}  // namespace

Join::Join(Random& random, int32_t dtype, int64_t width, const Batch& first, const Batch& second, int64_t spare_rows)
    : x_batch(first), y_batch(second), joined_batch(first) {
  for (int64_t b = 0; b <= first.count(); ++b) joined_batch.offsets[b] += second.offsets[b];
  joined_batch.rows = joined_batch.offsets.back() + spare_rows;
  const auto rows = [&](const Batch& batch) {
    const Sizes shape{batch.rows, width};
    return with_unused_rows(is_float(dtype) ? random.normals(dtype, shape) : random.integers(dtype, shape, 1, 100),
                            batch, 0);
  };
  x = rows(first);
  y = rows(second);
  joined = filled(dtype, {joined_batch.rows, width});
  auto next = joined.values.begin() + joined_batch.first(0) * width;
  for (int64_t b = 0; b < first.count(); ++b) {
    next = std::copy_n(x.values.begin() + first.first(b) * width, first.length(b) * width, next);
    next = std::copy_n(y.values.begin() + second.first(b) * width, second.length(b) * width, next);
  }
}

JoinCall::JoinCall(const Backend& backend, const Join& join, bool is_split, const Placement& placement)
    : splits(is_split) {
  const auto rows = [&](const Array& array, const Placement& own) {
    return output(backend, array.dtype, array.shape, layout_of(array.shape, own));
  };
  const auto offsets = [&](int32_t dtype) {
    return output(backend, dtype, {join.x_batch.count() + 1}, {{placement.gap + 1}});
  };
  // y alone has the placement, so that a kernel must choose its accesses by every tensor.
  x = rows(join.x, {});
  y = rows(join.y, placement);
  joined = rows(join.joined, {placement.gap});
  x_offsets = offsets(placement.index_type);
  y_offsets = offsets(kInt64);
  if (!splits) joined_offsets = offsets(placement.index_type);
  load(join);
}

Invocation JoinCall::invocation() const {
  if (splits) {
    const serrate_jagged_split_args args{sizeof args, joined, x_offsets, y_offsets, x, y};
    return {serrate_jagged_split_workspace_size, serrate_jagged_split, args};
  }
  const serrate_jagged_concat_args args{sizeof args, x, x_offsets, y, y_offsets, joined, joined_offsets};
  return {serrate_jagged_concat_workspace_size, serrate_jagged_concat, args};
}

void JoinCall::load(const Join& join) const {
  const auto set = [](const DeviceTensor& tensor, bool is_input, const Array& rows, const Batch& batch) {
    is_input ? tensor.write(with_unused_rows(rows, batch, is_float(rows.dtype) ? kNaN : 7)) : tensor.poison();
  };
  set(x, !splits, join.x, join.x_batch);
  set(y, !splits, join.y, join.y_batch);
  set(joined, splits, join.joined, join.joined_batch);
  x_offsets.write(vector_of(x_offsets.raw().dtype, join.x_batch.offsets));
  y_offsets.write(vector_of(kInt64, join.y_batch.offsets));
}

Verdict JoinCall::matches(const Join& join) const {
  if (splits) return {same_bits(x.read(), join.x).problem + same_bits(y.read(), join.y).problem};
  return {same_bits(joined.read(), join.joined).problem +
          same_bits(joined_offsets.read(), vector_of(kInt64, join.joined_batch.offsets)).problem};
}

void check(const Join& join, const Placement& placement) {
  for (const Backend& backend : backends()) {
    for (const bool splits : {false, true}) {
      INFO(text("%s on %s: %s %s, offsets %s and %s, gap %ld, misalignment %ld", splits ? "split" : "concat",
                backend.name.c_str(), dtype_name(join.x.dtype), list_text(join.joined.shape).c_str(),
                list_text(join.x_batch.offsets).c_str(), list_text(join.y_batch.offsets).c_str(), placement.gap,
                placement.misalignment));
      const JoinCall call(backend, join, splits, placement);
      REQUIRE(succeeds(run(backend, call.invocation())));
      CHECK(call.matches(join));
    }
  }
}

}  // namespace jagged
