#include "serving/cache.hpp"

#include <algorithm>
#include <numeric>

namespace serving_tests {
namespace {

double scale_at(const Array& scales, const Array& rows, int64_t index) {
  return scales[index / rows.shape.back() % rows.shape[rows.shape.size() - 2] % scales.size()];
}

void quantize(Array& rows, const Array& scales) {
  for (int64_t i = 0; i < rows.size(); ++i) {
    const double scale = scale_at(scales, rows, i);
    rows[i] = round_to(kFloat8, rows[i] / scale) * scale;
  }
}

DeviceTensor cache_of(const Backend& backend, const Inputs& in, const Array& rows, const Places& places,
                      const Array& scales) {
  const int64_t width = in.c.key_heads() * rows.shape.back();
  Array cache = filled(scales ? kFloat8 : in.c.dtype, places.shape(in.c.key_heads(), rows.shape.back()), kNaN);
  for (int64_t b = 0; b < in.c.batch(); ++b) {
    for (int64_t i = 0; i < in.c.key_counts()[b] * width; ++i) {
      const int64_t from = in.key_side.first_rows[b] * width + i;
      cache[places.row(b, i / width) * width + i % width] = rows[from] / (scales ? scale_at(scales, rows, from) : 1);
    }
  }
  if (in.c.memory == Memory::kHeadsFirst) return input(backend, cache, {strides_for(cache.shape, 0, {0, 2, 1, 3})});
  if (in.c.memory == Memory::kAlignedGaps) return input(backend, cache, {strides_for(cache.shape, 16)});
  if (in.c.memory == Memory::kOddGaps) return input(backend, cache, {strides_for(cache.shape, 3)});
  return input(backend, cache, {.misalignment = in.c.memory == Memory::kMisaligned ? 1 : 0});
}

}  // namespace

Places::Places(const Sizes& key_counts, int64_t size_of_pages, int32_t index_dtype)
    : entries(std::ssize(key_counts)), entry_rows(*std::max_element(key_counts.begin(), key_counts.end())) {
  if (size_of_pages == 0) return;
  const auto pages_for = [&](int64_t keys) { return (keys + size_of_pages - 1) / size_of_pages; };
  table = filled(index_dtype, {entries, pages_for(entry_rows) + 1}, -1);
  entries = 2;
  for (const int64_t keys : key_counts) entries += pages_for(keys);
  entry_rows = size_of_pages;
  Sizes unused(entries);
  std::iota(unused.begin(), unused.end(), 0);
  Random random(entries);
  for (int64_t b = 0; b < std::ssize(key_counts); ++b) {
    for (int64_t column = 0; column < pages_for(key_counts[b]); ++column) {
      std::swap(unused[random.integer(0, std::ssize(unused) - 1)], unused.back());
      page(b, column) = static_cast<double>(unused.back());
      unused.pop_back();
    }
  }
}

int64_t Places::row(int64_t sequence, int64_t key) const {
  if (!table) return sequence * entry_rows + key;
  return static_cast<int64_t>(table[sequence * table.shape[1] + key / entry_rows]) * entry_rows + key % entry_rows;
}

Array k_scales(int64_t heads) {
  Array scales = filled(kFloat32, {heads});
  for (int64_t head = 0; head < heads; ++head) scales[head] = static_cast<double>(3 + 2 * (head % 5)) / 256;
  return scales;
}

Array v_scales() { return filled(kFloat32, {1}, 0.625); }

Array q_scales(int64_t heads) {
  Array scales = filled(kFloat32, {heads});
  for (int64_t head = 0; head < heads; ++head)
    scales[head] = head == 3 ? -0.25 : static_cast<double>(5 + head % 3) / 32;
  return scales;
}

Inputs cached_inputs(const Case& c, const Format& format) {
  Inputs inputs(c);
  if (format.float8) {
    quantize(inputs.k, k_scales(c.key_heads()));
    quantize(inputs.v, v_scales());
  }
  if (format.float8_queries) quantize(inputs.q, q_scales(c.heads));
  if (format.latent) {
    for (int64_t i = 0; i < inputs.v.size(); ++i) inputs.v[i] = inputs.k[i / c.out_dim() * c.dim + i % c.out_dim()];
  }
  return inputs;
}

CachedCall::CachedCall(const Backend& on, const Inputs& in, const Format& format)
    : Call(on, in), places(c.key_counts(), format.page_size, c.index_dtype) {
  const Array scales[] = {format.float8 ? k_scales(c.key_heads()) : Array{}, format.float8 ? v_scales() : Array{}};
  args.k = k_cache = cache_of(on, in, in.k, places, scales[0]);
  args.k_scale = k_scale = input(on, scales[0]);
  if (format.latent) {
    args.v = args.k;
    args.v.shape[3] = c.out_dim();
    args.v_scale = args.k_scale;
  } else {
    args.v = v_cache = cache_of(on, in, in.v, places, scales[1]);
    args.v_scale = v_scale = input(on, scales[1]);
  }
  if (format.float8_queries) {
    const Array head_scales = q_scales(c.heads);
    Array stored = filled(kFloat8, in.q.shape);
    for (int64_t i = 0; i < stored.size(); ++i) stored[i] = in.q[i] / scale_at(head_scales, in.q, i);
    const bool is_odd = c.memory == Memory::kOddGaps;
    args.q = float8_q = input(on, stored, {is_odd ? strides_for(stored.shape, 3) : Sizes{}});
    args.q_scale = q_scale = input(on, head_scales);
  }
  const bool is_transposed = c.memory == Memory::kOddGaps && places.table;
  args.page_table = page_table =
      input(on, places.table, {is_transposed ? strides_for(places.table.shape, 0, {1, 0}) : Sizes{}});
  args.kv_lengths = cache_lengths = input(on, vector_of(c.index_dtype, c.key_counts()));
  args.kv_offsets = {};
}

void check_cached(const Case& c, const Format& format) {
  INFO("page size ", format.page_size, ", FP8 ", format.float8, ", FP8 queries ", format.float8_queries, ", latent ",
       format.latent);
  const Inputs inputs = cached_inputs(c, format);
  const Reference reference(inputs);
  for (const Backend& backend : backends()) {
    const CachedCall call(backend, inputs, format);
    format.float8_queries ? check_float8(call, inputs) : check(call, inputs, reference);
  }
}

void check_float8(const Call& call, Inputs inputs) {
  Case& c = inputs.c;
  c.has_float8_dots = call.backend.name == "hopper";
  c.has_float8_weights = c.has_float8_dots && std::max(c.dim, c.out_dim()) <= 128 && c.softcap == 0 && !inputs.bias &&
                         !inputs.block_bias && !inputs.relative_bias && !inputs.alibi;
  check(call, inputs, Reference(inputs));
}

void check_random_cached(uint64_t seed) {
  Random random(seed + 1000);
  Case c = random_case(seed);
  c.keys = c.key_counts();
  c.dropout = {};
  for (int64_t& queries : c.queries)
    queries = random.chance(0.6) ? random.integer(1, 3) : std::min<int64_t>(queries, 70);
  Format format{random.pick({0, 1, 3, 16, 16, 32, 100}), random.chance(0.4)};
  format.float8_queries = format.float8 && random.chance(0.4);
  format.latent = c.out_dim() <= c.dim && random.chance(c.dim > 256 ? 0.6 : 0.1);
  if (format.latent && random.chance(0.5)) c.heads = 16 * c.key_heads();
  check_cached(c, format);
}

void rotate(double* head, const Array& cos, const Array& sin, int64_t position, bool interleaved, bool inverse) {
  const int64_t pairs = cos.shape[1];
  for (int64_t n = 0; n < pairs; ++n) {
    double& first = head[interleaved ? 2 * n : n];
    double& second = head[interleaved ? 2 * n + 1 : n + pairs];
    const double a = first, b = second;
    const double cosine = cos[position * pairs + n], sine = sin[position * pairs + n] * (inverse ? -1 : 1);
    first = a * cosine - b * sine;
    second = a * sine + b * cosine;
  }
}

}  // namespace serving_tests
