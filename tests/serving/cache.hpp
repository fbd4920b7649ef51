// KV caches on the host, and attention's cases run over them.
#pragma once

#include "attention/check.hpp"

namespace serving_tests {

using namespace attention_tests;

struct Format {
  int64_t page_size = 0;  // 0 for a contiguous cache.
  bool float8 = false;
  bool float8_queries = false;  // Only with `float8`.
  bool latent = false;          // The values are the keys' first columns.
};

// Where the keys of a batch lie. Pages are shuffled, two are spare, and the table's unused entries are -1.
struct Places {
  Places(const Sizes& key_counts, int64_t size_of_pages, int32_t index_dtype = kInt32);

  Sizes shape(int64_t heads, int64_t dim) const { return {entries, entry_rows, heads, dim}; }
  // Counted over the cache's first two axes.
  int64_t row(int64_t sequence, int64_t key) const;
  double& page(int64_t sequence, int64_t column) { return table[sequence * table.shape[1] + column]; }

  int64_t entries = 0;
  int64_t entry_rows = 0;
  Array table;  // Absent for a contiguous cache.
};

// The scales of an FP8 cache's heads. Their products with FP8 values are exact in float32.
Array k_scales(int64_t heads);
Array v_scales();
// One is negative, which no kernel can fold into the softmax's scale.
Array q_scales(int64_t heads);

// The case's inputs, whose keys and values are those that the cache holds exactly.
Inputs cached_inputs(const Case& c, const Format& format);

// A call whose keys and values are in a cache. All that no sequence uses of it is NaN.
struct CachedCall : Call {
  CachedCall(const Backend& on, const Inputs& inputs, const Format& format);

  Places places;
  DeviceTensor k_cache, v_cache, page_table, cache_lengths, float8_q, q_scale, k_scale, v_scale;
};

void check_cached(const Case& c, const Format& format);
// For a call whose queries are FP8.
void check_float8(const Call& call, Inputs inputs);
void check_random_cached(uint64_t seed);

// Rotary embedding of one head in float64, as its header defines it.
void rotate(double* head, const Array& cos, const Array& sin, int64_t position, bool interleaved, bool inverse = false);

}  // namespace serving_tests
