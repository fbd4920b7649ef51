// Runs an append on a back end, and judges its results.
#pragma once

#include <algorithm>

#include "serrate/serving.h"
#include "serving/cache.hpp"

// A call names only the fields that differ from their defaults.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

namespace serving_tests {

// Values of so few bits that a rotation is exact in float32, and its results can be compared bit for bit.
inline Array coarse(Random& random, int32_t dtype, const Sizes& shape, double step) {
  Array array = random.integers(dtype, shape, -64, 64);
  for (double& value : array.values) value *= step;
  return array;
}

struct Options {
  int32_t dtype = kFloat16;
  Format format = {};
  int64_t dim = 64;
  int64_t pairs = 0;
  bool interleaved = false;
  Storage storage = Storage::kPacked;
  int64_t gap = 0;
  int32_t index_dtype = kInt32;
  bool in_place = true;
  Sizes before = {0, 30, 15, 7};
  Sizes added = {40, 1, 0, 10};
};

// One append, with its tensors and the results that it should give.
struct Append {
  static constexpr int64_t kHeads = 3;
  static constexpr double kOld = -7;

  Append(Backend on, Options options) : backend(std::move(on)), o(std::move(options)) {}

  Backend backend;
  Options o;
  Random random{5};
  Side side = Inputs({.queries = o.added,
                      .heads = 1,
                      .dim = 1,
                      .q_storage = o.storage,
                      .index_dtype = o.index_dtype,
                      .first_offset = 2,
                      .spare_rows = 1})
                  .query_side;
  Sizes after = sums();
  Places places{after, o.format.page_size, o.index_dtype};
  int32_t stored_dtype = o.format.float8 ? kFloat8 : o.dtype;
  Array q = coarse(random, o.dtype, side.shape(2 * kHeads, o.dim), 0.0625);
  Array k = coarse(random, o.dtype, side.shape(kHeads, o.dim), 0.0625);
  Array v = coarse(random, o.dtype, side.shape(kHeads, o.dim + 8), 0.0625);
  Array cos = table(), sin = table();
  Array k_scale = o.format.float8 ? k_scales(kHeads) : Array{};
  Array v_scale = o.format.float8 ? v_scales() : Array{};
  std::vector<DeviceTensor> held;
  DeviceTensor k_cache = put(old_cache(k)), v_cache = put(old_cache(v));
  DeviceTensor queries = o.pairs > 0 ? put(q) : DeviceTensor();
  DeviceTensor q_out = o.in_place || o.pairs == 0 ? queries : output(backend, o.dtype, q.shape);
  DeviceTensor lengths = input(backend, vector_of(o.index_dtype, o.before));
  DeviceTensor new_lengths = o.in_place ? lengths : output(backend, o.index_dtype, {std::ssize(after)});
  DeviceTensor page_table = input(backend, places.table), offsets = input(backend, side.offsets);
  serrate_append_to_cache_args args{.struct_size = sizeof args,
                                    .k = put(k),
                                    .v = put(v),
                                    .k_cache = k_cache,
                                    .v_cache = v_cache,
                                    .cache_lengths = lengths,
                                    .new_cache_lengths = new_lengths,
                                    .page_table = page_table,
                                    .offsets = offsets,
                                    .lengths = put(side.lengths),
                                    .k_scale = put(k_scale),
                                    .v_scale = put(v_scale),
                                    .cos = put(cos),
                                    .sin = put(sin),
                                    .q = queries,
                                    .q_out = q_out,
                                    .interleaved = o.interleaved ? 1 : 0};

  Sizes sums() const {
    Sizes result = o.before;
    for (size_t b = 0; b < result.size(); ++b) result[b] += o.added[b];
    return result;
  }
  Array table() {
    if (o.pairs == 0) return {};
    return coarse(random, o.interleaved ? o.dtype : kFloat32, {std::ranges::max(after), o.pairs}, 1.0 / 64);
  }
  DeviceTensor put(const Array& array) {
    return held.emplace_back(
        input(backend, array, {array.shape.size() > 1 ? strides_for(array.shape, o.gap) : Sizes{}}));
  }
  Array old_cache(const Array& rows) const {
    return filled(stored_dtype, places.shape(kHeads, rows.shape.back()), kOld);
  }

  // Writes the new tokens of `rows` into `result`, at their places in the cache or at their own.
  Array moved(const Array& rows, Array result, bool is_cache, bool rotates, const Array& scales) const {
    const int64_t dim = rows.shape.back(), heads = rows.shape[rows.shape.size() - 2];
    for (int64_t b = 0; b < std::ssize(after); ++b) {
      for (int64_t i = 0; i < o.added[b] * heads; ++i) {
        const int64_t position = o.before[b] + i / heads, from = side.first_rows[b] * heads + i;
        double* head = &result[(is_cache ? places.row(b, position) * heads + i % heads : from) * dim];
        std::copy_n(&rows.values[from * dim], dim, head);
        if (rotates) rotate(head, cos, sin, position, o.interleaved);
        for (int64_t d = 0; d < dim && scales; ++d)
          head[d] = round_to(kFloat32, head[d] / scales[i % heads % scales.size()]);
      }
    }
    return converted(result, result.dtype);
  }

  Outcome run() const {
    return harness::run(backend, serrate_append_to_cache_workspace_size, serrate_append_to_cache, args);
  }

  void check() const {
    REQUIRE(succeeds(run()));
    CHECK(same_bits(k_cache.read(), moved(k, old_cache(k), true, o.pairs > 0, k_scale)));
    CHECK(same_bits(v_cache.read(), moved(v, old_cache(v), true, false, v_scale)));
    CHECK(same_bits(new_lengths.read(), vector_of(o.index_dtype, after)));
    if (o.pairs > 0) CHECK(same_bits(q_out.read(), moved(q, filled(o.dtype, q.shape), false, true, {})));
  }

  void check_fault(const std::string& message) const {
    const Array old_lengths = lengths.read();
    CHECK(fails_with(run(), SERRATE_ERROR_FAULT, message));
    CHECK(same_bits(k_cache.read(), old_cache(k)));
    CHECK(same_bits(v_cache.read(), old_cache(v)));
    CHECK(same_bits(lengths.read(), old_lengths));
    if (o.pairs > 0) CHECK(same_bits(queries.read(), q));
  }
};

inline void check_append(const Options& options) {
  for (const Backend& backend : backends()) {
    INFO(backend.name, ": ", std::string(dtype_name(options.dtype)), ", page size ", options.format.page_size, ", FP8 ",
         options.format.float8, ", dim ", options.dim, ", pairs ", options.pairs, ", interleaved ",
         options.interleaved);
    Append{backend, options}.check();
  }
}

}  // namespace serving_tests
