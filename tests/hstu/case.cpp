#include "hstu/case.hpp"

#include <algorithm>
#include <cmath>

namespace hstu_tests {

std::string describe(const Case& c) {
  return text(
             "%s lengths=%s queries=%s heads=%ld/%ld dims=%ld/%ld contexts=%s+%ld targets=%s+%ld groups=%ld "
             "window=%ld ",
             dtype_name(c.dtype), list_text(c.lengths).c_str(), list_text(c.queries).c_str(), c.heads, c.kv_heads,
             c.dim, c.value_dim, list_text(c.contexts).c_str(), c.context_count, list_text(c.targets).c_str(),
             c.target_count, c.group_size, c.window) +
         text("full_rows=%ld positions=%d/%ld times=%d/%ld query_times=%d gap=%ld deterministic=%d seed=%lu",
              c.full_rows, static_cast<int>(c.positions), c.radius, static_cast<int>(c.times), c.buckets,
              c.has_query_times ? 1 : 0, c.gap, c.deterministic ? 1 : 0, c.seed);
}

Case random_case(uint64_t seed) {
  Random random(seed);
  const auto width = [&] { return random.chance(0.6) ? random.pick<int64_t>({32, 64, 128}) : random.integer(1, 256); };
  const auto table = [&] { return random.chance(0.5) ? Table::kNone : static_cast<Table>(random.integer(1, 3)); };
  Case c{.lengths = random.lengths(random.integer(1, 5), 0, random.pick({4, 40, 140})), .seed = seed};
  c.lengths[random.integer(0, c.batch() - 1)] = random.chance(0.2) ? random.integer(200, 450) : random.integer(1, 70);
  c.dtype = random.pick({kFloat32, kFloat16, kBFloat16});
  c.kv_heads = random.integer(1, 2);
  c.heads = c.kv_heads * random.pick({1, 1, 1, 2, 3});
  c.dim = width();
  c.value_dim = random.chance(0.6) ? c.dim : width();
  int64_t shortest = INT64_MAX;
  for (const int64_t length : c.lengths) shortest = length > 0 ? std::min(shortest, length) : shortest;
  if (random.chance(0.25)) {
    c.context_count = random.integer(0, shortest);
    c.target_count = random.integer(0, shortest - c.context_count);
  } else if (random.chance(0.8)) {
    for (const int64_t length : c.lengths) {
      c.contexts.push_back(random.integer(0, length / random.pick({1, 4, 20})));
      c.targets.push_back(random.integer(0, (length - c.contexts.back()) / random.pick({1, 1, 4})));
    }
    if (random.chance(0.4)) (random.chance(0.5) ? c.contexts : c.targets).clear();
  }
  if (random.chance(0.3)) {
    for (const int64_t length : c.lengths) c.queries.push_back(random.integer(0, length / random.pick({1, 1, 10})));
  }
  c.group_size = random.chance(0.6) ? 0 : random.integer(1, random.pick({4, 100}));
  c.window = random.chance(0.5) ? 0 : random.integer(1, random.pick({5, 150}));
  c.full_rows = random.chance(0.6) ? 0 : random.integer(1, random.pick({5, 100}));
  c.scale = random.pick({1.0, 1.0 / 200, 1.0 / 4096});
  c.alpha = random.pick({0.0, 0.0, 0.3, -0.1});
  c.positions = table();
  c.times = table();
  c.radius = random.pick({0, 3, 40, 500});
  c.buckets = random.pick({1, 20, 129, 200});
  c.has_narrow_tables = random.chance(0.4);
  c.has_query_times = random.chance(0.4);
  c.wants_table_gradients = random.chance(0.8);
  c.deterministic = random.chance(0.3);
  c.index_dtype = random.pick({kInt32, kInt64});
  c.spare_rows = random.pick({0, 0, 3});
  c.gap = random.pick({0, 0, 0, 1, 8});
  c.has_heads_first = random.chance(0.2);
  return c;
}

Inputs::Inputs(const Case& given)
    : c(given), q_offsets(offsets_of(c.query_counts(), c.spare_rows)), kv_offsets(offsets_of(c.lengths, c.spare_rows)) {
  Random random(c.seed);
  const auto rows = [&](const Sizes& offsets, int64_t heads, int64_t dim) {
    Array array = random.normals(c.dtype, {offsets.back() + c.spare_rows, heads, dim});
    std::fill_n(array.values.begin(), c.spare_rows * heads * dim, kNaN);
    std::fill_n(array.values.rbegin(), c.spare_rows * heads * dim, kNaN);
    return array;
  };
  const auto table = [&](Table kind, int64_t entries) {
    if (kind == Table::kNone) return Array{};
    const Sizes shape = kind == Table::kVector ? Sizes{entries} : Sizes{kind == Table::kOneHead ? 1 : c.heads, entries};
    return random.normals(c.has_narrow_tables ? c.dtype : kFloat32, shape, 3);
  };
  // Unordered, and apart by every order of magnitude. The wide ones lie where float32 cannot tell them apart.
  const auto times = [&](int64_t count) {
    const bool is_wide = c.index_dtype == kInt64;
    Array array = filled(c.index_dtype, {count}, is_wide ? 0x1p50 : -1000);
    double now = 0;
    for (double& time : array.values) {
      time += std::floor(c.mean_gap > 0 ? now += random.uniform(0, 2 * c.mean_gap)
                                        : std::exp(random.uniform(0, is_wide ? 30 : 20)));
    }
    return array;
  };
  q = rows(q_offsets, c.heads, c.dim);
  k = rows(kv_offsets, c.kv_heads, c.dim);
  v = rows(kv_offsets, c.kv_heads, c.value_dim);
  grad_out = rows(q_offsets, c.heads, c.value_dim);
  position_bias = table(c.positions, 2 * c.radius + 1);
  time_bias = table(c.times, c.buckets);
  if (time_bias) timestamps = times(k.shape[0]);
  if (time_bias && c.has_query_times) q_timestamps = times(q.shape[0]);
}

}  // namespace hstu_tests
