// A random valid call of each operation: its types, shapes, strides, alignment and options.
#include <cmath>
#include <numeric>

#include "attention_backward/check.hpp"
#include "blocks/check.hpp"
#include "hstu/check.hpp"
#include "jagged/joins.hpp"
#include "linear/products.hpp"
#include "norm/embeddings.hpp"
#include "robustness/operations.hpp"
#include "serrate/round.h"
#include "serving/append.hpp"

namespace robustness {
namespace {

using attention_tests::Storage;

int32_t narrow_type(Random& random) { return random.pick({kFloat32, kFloat16, kBFloat16}); }
int32_t float_type(Random& random) { return random.chance(0.15) ? kFloat64 : narrow_type(random); }
int32_t index_type(Random& random) { return random.pick({kInt32, kInt64}); }

// Half are whole 16-byte packets of a 16-bit type.
int64_t size_up_to(Random& random, int64_t most) {
  return random.chance(0.5) ? 8 * random.integer(1, most / 8) : random.integer(1, most);
}

// The last axis is contiguous.
Layout row_layout(Random& random, const Sizes& shape) {
  Sizes order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (shape.size() > 2 && random.chance(0.3)) std::swap(order[0], order[1]);
  return {strides_for(shape, random.pick({0, 0, 1, 8}), order), random.pick({0, 0, 0, 1, 4})};
}

Sizes leading_axes(Random& random, int64_t width) {
  Sizes shape = random.lengths(random.integer(0, 2), 1, 9);
  shape.push_back(width);
  return shape;
}

// Attention.

void draw_attention(Random& random) {
  const uint64_t seed = random.bits() >> 32;
  random.chance(0.3) ? serving_tests::check_random_cached(seed) : check(attention_tests::random_case(seed));
}

void draw_padded_attention(Random& random) {
  const attention_tests::Case any = attention_tests::random_case(random.bits() >> 32);
  attention_tests::Case c{.queries = any.queries,
                          .keys = any.key_counts(),
                          .dtype = any.dtype,
                          .heads = any.heads,
                          .kv_heads = any.kv_heads,
                          .dim = any.dim,
                          .value_dim = any.value_dim,
                          .q_storage = Storage::kPadded,
                          .memory = any.memory,
                          .index_dtype = any.index_dtype,
                          .spare_rows = any.spare_rows,
                          .scale = any.scale,
                          .causal = any.causal,
                          .top_left = true,
                          .lse = false,
                          .paddle = true,
                          .pre_cache = random.pick({0, 0, 5}),
                          .seed = any.seed};
  for (int64_t& keys : c.keys) keys += c.pre_cache;
  if (random.chance(0.4)) c.bias = {attention_tests::Fill::kMinus10000, random.pick({"bhqk", "b1qk"})};
  check(c);
}

void draw_attention_backward(Random& random) { attention_tests::check_random_backward(random.bits() >> 32); }

template <hstu_tests::Pass kPass>
void draw_hstu(Random& random) {
  check(hstu_tests::random_case(random.bits() >> 32), {kPass});
}

// Serving.

void draw_append(Random& random) {
  const int64_t dim = size_up_to(random, 128) + 8;
  const int64_t batch = random.integer(1, 6);
  serving_tests::check_append(
      {.dtype = narrow_type(random),
       .format = {random.pick({0, 1, 5, 16}), random.chance(0.3)},
       .dim = dim,
       .pairs = random.pick<int64_t>({0, dim / 2, random.integer(1, dim / 2)}),
       .interleaved = random.chance(0.5),
       .storage = random.pick({Storage::kPacked, Storage::kPackedWithLengths, Storage::kPadded}),
       .gap = random.pick({0, 0, 1, 8}),
       .index_dtype = index_type(random),
       .in_place = random.chance(0.5),
       .before = random.lengths(batch, 1, 40),
       .added = random.lengths(batch, 0, random.pick({1, 30}))});
}

// Rows of heads, divided into sequences in any way.
attention_tests::Inputs head_rows(Random& random) {
  attention_tests::Case c = attention_tests::random_case(random.bits() >> 32);
  for (int64_t& queries : c.queries) queries %= 50;
  return attention_tests::Inputs(
      {.queries = c.queries,
       .dtype = c.dtype,
       .heads = c.heads,
       .dim = std::max<int64_t>(c.dim, 2),
       .q_storage = c.q_storage,
       .memory = c.memory == attention_tests::Memory::kFused ? attention_tests::Memory::kDense : c.memory,
       .index_dtype = c.index_dtype,
       .first_offset = c.first_offset,
       .spare_rows = c.spare_rows,
       .seed = c.seed});
}

void draw_rotary(Random& random) {
  attention_tests::Inputs in = head_rows(random);
  const attention_tests::Case& c = in.c;
  for (double& value : in.q.values) value = round_to(c.dtype, std::round(value * 16) / 16);
  const Sizes starts = random.lengths(c.batch(), 0, random.pick({0, 30}));
  const Sizes table_shape{80, random.chance(0.5) ? c.dim / 2 : random.integer(1, c.dim / 2)};
  const int32_t table_type = random.pick({kFloat32, c.dtype});
  const Array cos = serving_tests::coarse(random, table_type, table_shape, 1.0 / 64);
  const Array sin = serving_tests::coarse(random, table_type, table_shape, 1.0 / 64);
  const Layout table_layout = row_layout(random, table_shape);
  const bool interleaved = random.chance(0.5), inverse = random.chance(0.3), in_place = random.chance(0.3);
  Array exact = filled(kFloat64, in.q.shape);
  for (int64_t b = 0; b < c.batch(); ++b) {
    for (int64_t i = 0; i < c.queries[b] * c.heads; ++i) {
      const int64_t first = (in.query_side.first_rows[b] * c.heads + i) * c.dim;
      std::copy_n(&in.q.values[first], c.dim, &exact[first]);
      serving_tests::rotate(&exact[first], cos, sin, starts[b] + i / c.heads, interleaved, inverse);
    }
  }
  for (const Backend& backend : backends()) {
    INFO(backend.name, ": ", describe(c));
    const attention_tests::Call call(backend, in);
    const DeviceTensor cosines = input(backend, cos, table_layout), sines = input(backend, sin, table_layout);
    const DeviceTensor positions = input(backend, vector_of(c.index_dtype, starts));
    const DeviceTensor& out = in_place ? call.q : call.out;
    serrate_rotary_args args{sizeof args, call.q, out, cosines, sines, call.q_offsets, call.q_lengths, positions};
    args.interleaved = interleaved ? 1 : 0;
    args.inverse = inverse ? 1 : 0;
    must(run(backend, serrate_rotary_workspace_size, serrate_rotary, args));
    CHECK(is_close(out.read(), converted(exact, c.dtype), 0));
  }
}

void draw_merge(Random& random) {
  const Sizes shape{random.integer(1, 3), random.integer(20, 40), random.integer(2, 4), size_up_to(random, 256)};
  const Sizes lse_shape{shape[0], shape[2], shape[1]};
  const Array parts[] = {random.normals(narrow_type(random), shape), random.normals(narrow_type(random), shape)};
  Array lses[] = {random.normals(kFloat32, lse_shape, 3), random.normals(kFloat32, lse_shape, 3)};
  for (Array& lse : lses) {
    for (double& value : lse.values) value = random.chance(0.1) ? -kInfinity : value;
  }
  const bool in_place = random.chance(0.3), is_packed = shape[0] == 1;
  const int32_t dtype = in_place ? parts[0].dtype : narrow_type(random);
  // The usual formula, with every step rounded to `real`.
  const auto merged = [&](int32_t real) {
    const auto step = [=](double value) { return round_to(real, value); };
    attention_tests::Result result{filled(real, shape), filled(real, lse_shape, -kInfinity)};
    for (int64_t i = 0; i < result.out.size(); ++i) {
      const int64_t row = i / shape[3];
      const int64_t at = (row / shape[2] / shape[1] * shape[2] + row % shape[2]) * shape[1] + row / shape[2] % shape[1];
      const double top = std::max(lses[0][at], lses[1][at]);
      if (top == -kInfinity) continue;
      const double a = step(std::exp(step(lses[0][at] - top))), b = step(std::exp(step(lses[1][at] - top)));
      result.lse[at] = step(top + step(std::log(step(a + b))));
      result.out[i] = step(step(step(a * parts[0][i]) + step(b * parts[1][i])) / step(a + b));
    }
    return result;
  };
  const attention_tests::Result exact = merged(kFloat64), plain = merged(kFloat32);
  const Layout layouts[] = {row_layout(random, shape), row_layout(random, shape), row_layout(random, lse_shape)};
  const auto view = [&](serrate_tensor tensor) {
    if (!is_packed) return tensor;
    std::shift_left(tensor.shape, tensor.shape + tensor.rank, 1);
    std::shift_left(tensor.strides, tensor.strides + tensor.rank--, 1);
    return tensor;
  };
  for (const Backend& backend : backends()) {
    INFO(backend.name, ": ", list_text(shape));
    const DeviceTensor a = input(backend, parts[0], layouts[0]), b = input(backend, parts[1], layouts[1]);
    const DeviceTensor lse_a = input(backend, lses[0], layouts[2]), lse_b = input(backend, lses[1]);
    const DeviceTensor out = in_place ? a : output(backend, dtype, shape, layouts[1]);
    const DeviceTensor lse = in_place ? lse_a : output(backend, kFloat32, lse_shape, layouts[2]);
    const serrate_merge_attention_args args{sizeof args, view(a),   view(lse_a), view(b),
                                            view(lse_b), view(out), view(lse)};
    must(run(backend, serrate_merge_attention_workspace_size, serrate_merge_attention, args));
    CHECK(is_accurate(out.read(), exact.out, converted(plain.out, dtype)));
    CHECK(is_accurate(lse.read(), exact.lse, plain.lse));
  }
}

// Jagged tensors.

struct Jagged {
  Random& random;
  bool is_cut = true;  // The operation takes max_length.
  int32_t dtype = float_type(random);
  jagged::Batch batch = some_batch();
  int64_t width = size_up_to(random, random.pick({16, 72, 272}));
  int64_t other_width = size_up_to(random, random.pick({16, 72, 272}));
  int64_t positions = random.integer(0, 70);
  int64_t unit = random.pick({0, 0, 1, 2, 8});
  jagged::Placement placement{unit * random.integer(0, 2), unit* random.integer(0, 2), index_type(random)};

  jagged::Batch some_batch() {
    const int64_t count = random.integer(1, 9);
    Sizes lengths = random.lengths(count, 0, random.pick({3, 40, 150}));
    if (random.chance(0.15)) lengths[random.integer(0, count - 1)] = random.integer(200, 600);
    const int64_t before = random.integer(0, 3);
    const jagged::Batch whole = jagged::batch_of(lengths, before, random.integer(0, 3));
    return is_cut && random.chance(0.3) ? whole.cut_to(random.integer(0, 60)) : whole;
  }

  // The largest errors of two results can only be compared over hundreds of elements. Fewer get values whose sums are
  // exact, which asks more.
  Array summed(Array array, int64_t results) const {
    if (results >= 1000) return array;
    for (double& value : array.values) value = std::round(value * 8) / 8 + 0.0;  // No -0, which ties with 0.
    return array;
  }
  int64_t used_rows() const {
    int64_t rows = 0;
    for (int64_t b = 0; b < batch.count(); ++b) rows += batch.used(b);
    return rows;
  }
  Array rows(int64_t columns) { return jagged::random_rows(random, dtype, batch, columns); }
  Array normals(const Sizes& shape) { return random.normals(dtype, shape); }
  Array copied(const Sizes& shape) {
    if (random.chance(0.5)) return normals(shape);
    return random.integers(random.pick({kInt8, kUInt8, kInt32, kInt64}), shape, 0, 100);
  }
  Array mask() {
    if (random.chance(0.5)) return {};
    return random.integers(random.pick({kBool, kUInt8, kInt32, kInt64}), {batch.count(), positions}, 0, 1);
  }
  int32_t reduction() { return static_cast<int32_t>(random.integer(SERRATE_REDUCE_SUM, SERRATE_REDUCE_MAX)); }
  void check(const jagged::Operation& operation) const { jagged::check(operation, batch, placement); }
};

void draw_jagged_jagged(Random& random) {
  Jagged j{random};
  const Array x = j.summed(j.rows(j.width), j.width * j.other_width);
  const Array y = j.summed(j.rows(j.other_width), j.width * j.other_width);
  j.check(jagged::jagged_jagged(x, y, j.batch, random.chance(0.3)));
}

void draw_jagged_dense(Random& random) {
  Jagged j{random};
  const int64_t results = j.used_rows() * j.other_width;
  const Array x = j.summed(j.rows(j.width), results);
  const Array y = j.summed(j.normals({j.batch.count(), j.width, j.other_width}), results);
  const Array bias = random.chance(0.5) ? Array{} : j.summed(j.normals({j.batch.count(), j.other_width}), results);
  j.check(jagged::jagged_dense(x, y, bias, random.chance(0.5)));
}

void draw_pairwise(Random& random) {
  Jagged j{random};
  const int64_t results = j.used_rows() * j.used_rows() / j.batch.count();
  const Array x = j.summed(j.rows(j.width), results), y = j.summed(j.rows(j.width), results);
  j.check(jagged::pairwise(x, y, j.batch.block_starts().back() + random.integer(0, 5)));
}

void draw_square_jagged(Random& random) {
  Jagged j{random};
  const int64_t results = j.used_rows() * j.width;
  const Array blocks = j.summed(j.normals({j.batch.block_starts().back() + 2}), results);
  const Array y = j.summed(j.rows(j.width), results);
  j.check(jagged::square_jagged(blocks, y, random.chance(0.5)));
}

// No inputs make a softmax exact, so its rows are widened until there are enough results.
Jagged softmax_rows(Random& random) {
  Jagged j{random};
  while (j.used_rows() > 0 && j.width < 1000 && j.width * j.used_rows() < 4000) j.width += 64;
  return j;
}

void draw_softmax(Random& random) {
  Jagged j = softmax_rows(random);
  j.check(jagged::softmax(j.rows(j.width)));
}

void draw_softmax_backward(Random& random) {
  Jagged j = softmax_rows(random);
  const Array out = jagged::reference::softmax(j.rows(j.width), j.batch, jagged::Precision::kPlain);
  j.check(jagged::softmax_backward(j.rows(j.width), out));
}

void draw_reduce(Random& random) {
  Jagged j{random};
  const Array values = j.summed(j.rows(j.width), j.width * j.batch.count() / 2);
  j.check(jagged::reduce(values, j.reduction(), j.batch));
}

void draw_reduce_backward(Random& random) {
  Jagged j{random};
  const Array grad_out = j.normals({j.batch.count(), j.width}), values = j.rows(j.width);
  const int32_t reduction = j.reduction();
  jagged::Operation operation = jagged::reduce_backward(grad_out, values, reduction);
  operation.bind = [=, bind = operation.bind](jagged::Tensors tensors) {
    if (reduction != SERRATE_REDUCE_MAX) tensors.in[1] = {};
    return bind(tensors);
  };
  j.check(operation);
}

void draw_to_padded(Random& random) {
  Jagged j{random, false};
  const Array values = j.copied({j.batch.rows, j.width}), mask = j.mask();
  j.check(jagged::to_padded(values, j.batch, j.positions, random.pick({0, 7}), mask));
}

void draw_to_jagged(Random& random) {
  Jagged j{random, false};
  const Array padded = j.copied({j.batch.count(), j.positions, j.width});
  j.check(jagged::to_jagged(padded, j.batch, j.mask()));
}

void draw_elementwise(Random& random) {
  Jagged j{random, false};
  const Array x = j.rows(j.width);
  const int32_t operation = random.pick({SERRATE_ELEMENTWISE_ADD, SERRATE_ELEMENTWISE_MULTIPLY});
  if (random.chance(0.2)) {
    return j.check(jagged::elementwise(x, j.rows(1), operation, x.shape, SERRATE_BROADCAST_PER_ROW));
  }
  if (random.chance(0.25)) {
    const Array rows = j.normals({j.batch.count(), j.width});
    return j.check(jagged::elementwise(x, rows, operation, x.shape, SERRATE_BROADCAST_PER_SEGMENT));
  }
  const Array y = random.chance(0.5) ? j.rows(j.width) : j.normals({j.batch.count(), j.positions, j.width});
  const Sizes shape = random.chance(0.5) ? x.shape : Sizes{j.batch.count(), random.integer(0, 70), j.width};
  j.check(jagged::elementwise(x, y, operation, shape));
}

void draw_join(Random& random) {
  const Jagged j{random, false};
  const Sizes lengths = random.lengths(j.batch.count(), 0, random.pick({1, 40}));
  const int64_t before = random.integer(0, 3), spare = random.integer(1, 3);
  const int32_t dtype = random.pick({j.dtype, j.dtype, kInt8, kInt64});
  check(jagged::Join(random, dtype, j.width, j.batch, jagged::batch_of(lengths, before, 1), spare), j.placement);
}

template <bool kIsBackward>
void draw_selection(Random& random) {
  Jagged j{random};
  const int32_t type = index_type(random);
  const Sizes count{random.integer(1, 12)};
  const Array indices = random.chance(0.8) ? random.integers(type, count, 0, j.batch.count() - 1) : Array{};
  Array starts = random.chance(0.5) ? filled(type, {indices ? indices.size() : j.batch.count()}) : Array{};
  for (int64_t i = 0; i < starts.size(); ++i) {
    starts[i] = static_cast<double>(random.integer(0, j.batch.length(indices ? static_cast<int64_t>(indices[i]) : i)));
  }
  int64_t capacity = random.integer(0, 3);
  for (const Sizes& rows : jagged::reference::selected_rows(indices, starts, j.batch)) capacity += std::ssize(rows);
  j.check(kIsBackward ? jagged::select_backward(j.normals({capacity, j.width}), indices, starts, j.batch)
                      : jagged::select(j.copied({j.batch.rows, j.width}), indices, starts, j.batch, capacity));
}

template <class Args>
void check_offsets(Random& random, const Array& from, const Sizes& counts, const auto query, const auto operation) {
  const Layout layout{strides_for(from.shape, random.pick({0, 3})), random.pick({0, 1})};
  const Array wanted = vector_of(index_type(random), offsets_of(counts));
  const Layout out_layout{{random.pick({1, 2})}};
  for (const Backend& backend : backends()) {
    INFO(backend.name, ": ", list_text(from.shape));
    const DeviceTensor in = input(backend, from, layout), out = output(backend, wanted.dtype, wanted.shape, out_layout);
    must(run(backend, query, operation, Args{sizeof(Args), in, out}));
    CHECK(same_bits(out.read(), wanted));
  }
}

void draw_lengths_to_offsets(Random& random) {
  const Sizes lengths = random.lengths(random.integer(1, random.pick({5, 300, 20000})), 0, 900);
  const Array array = vector_of(index_type(random), lengths);
  check_offsets<serrate_lengths_to_offsets_args>(random, array, lengths, serrate_lengths_to_offsets_workspace_size,
                                                 serrate_lengths_to_offsets);
}

void draw_mask_to_offsets(Random& random) {
  const Sizes shape{random.integer(1, random.pick({5, 300})), size_up_to(random, random.pick({16, 400}))};
  const Array mask = random.integers(random.pick({kBool, kInt8, kUInt8, kInt32, kInt64}), shape, 0, 2);
  Sizes counts(static_cast<size_t>(shape[0]));
  for (int64_t i = 0; i < mask.size(); ++i) counts[i / shape[1]] += mask[i] != 0 ? 1 : 0;
  check_offsets<serrate_mask_to_offsets_args>(random, mask, counts, serrate_mask_to_offsets_workspace_size,
                                              serrate_mask_to_offsets);
}

// Norms and rounding.

void draw_norm(Random& random) { check_forward(norm_tests::random_case(random)); }
void draw_norm_backward(Random& random) { check_backward(norm_tests::random_case(random)); }

void draw_embedding_norm(Random& random) {
  const int32_t dtype = float_type(random);
  const int64_t width = 64 + size_up_to(random, random.pick({64, 1000, 9000}));
  const auto tables = static_cast<int>(random.integer(1, 4));
  const int64_t gap = random.pick({0, 0, 3, 8});
  norm_tests::check_embeddings(dtype, width, tables, gap, random.bits());
}

void draw_round(Random& random) {
  const int32_t dtype = random.chance(0.25) ? index_type(random) : float_type(random);
  const Sizes shape = leading_axes(random, size_up_to(random, 300));
  const auto decimals = static_cast<int32_t>(random.integer(-2, 2));
  const int32_t ties = random.pick({SERRATE_TIES_AWAY, SERRATE_TIES_EVEN});
  // Eighths, of which many are ties.
  Array x = random.integers(kFloat64, shape, -4000, 4000);
  for (double& value : x.values) value = is_float(dtype) ? value / 8 : value;
  x = converted(x, dtype);
  Array wanted = x;
  const double power = std::pow(10, std::abs(decimals));
  for (double& value : wanted.values) {
    const double scaled = decimals < 0 ? value / power : value * power;
    const double whole = ties == SERRATE_TIES_AWAY ? std::round(scaled) : std::nearbyint(scaled);
    value = round_to(dtype, decimals < 0 ? whole * power : whole / power);
    if (!is_float(dtype) && value == 0) value = 0;  // An integer has no -0.
  }
  const Layout layouts[] = {row_layout(random, shape), row_layout(random, shape)};
  const bool in_place = random.chance(0.3);
  for (const Backend& backend : backends()) {
    INFO(text("%s: %s %s decimals=%d", backend.name.c_str(), dtype_name(dtype), list_text(shape).c_str(), decimals));
    const DeviceTensor in = input(backend, x, layouts[0]);
    const DeviceTensor out = in_place ? in : output(backend, dtype, shape, layouts[1]);
    const serrate_round_args args{sizeof args, in, out, decimals, ties};
    must(run(backend, serrate_round_workspace_size, serrate_round, args));
    CHECK(same_bits(out.read(), wanted));
  }
}

// Dense products and blocks.

void draw_product(Random& random, int32_t dtype, int32_t out_dtype) {
  const int64_t m = random.integer(1, random.pick({16, 70, 300}));
  const int64_t k = size_up_to(random, 300) * (dtype == kInt8 ? 2 : 1);
  const int64_t n = size_up_to(random, 200) + (out_dtype == kInt32 ? 0 : 4 * linear_tests::enough_columns(m));
  const auto activation = static_cast<int32_t>(out_dtype == kInt32 ? 0 : random.integer(0, 4));
  linear_tests::Product product =
      linear_tests::random_product(random, {m, k, n}, dtype, out_dtype, activation, random.pick({0, kFloat32}));
  if (random.chance(0.3)) product.bias = {};
  check_everywhere(product, random.chance(0.4) ? linear_tests::Layouts{} : random_layouts(random, product));
}

void draw_linear(Random& random) {
  const int32_t dtype = narrow_type(random);
  draw_product(random, dtype, dtype);
}

void draw_matmul_int8(Random& random) { draw_product(random, kInt8, kInt32); }
void draw_quantized_linear(Random& random) { draw_product(random, kInt8, narrow_type(random)); }

void draw_quantize(Random& random) {
  const Sizes shape = leading_axes(random, size_up_to(random, random.pick({64, 3000})));
  const Array x = random.normals(narrow_type(random), shape, 3);
  linear_tests::check_quantize(x, {}, row_layout(random, shape));
}

void draw_dequantize(Random& random) {
  const Sizes shape = leading_axes(random, size_up_to(random, random.pick({64, 3000})));
  const Array x = random.chance(0.5) ? random.integers(kInt8, shape, -128, 127)
                                     : random.integers(kInt32, shape, -(1 << 20), 1 << 20);
  const Sizes scale_shape = random.chance(0.3) ? Sizes{} : Sizes(shape.begin(), shape.end() - 1);
  const Array scale = random.uniforms(kFloat32, scale_shape, 0.001, 0.03);
  const Array columns = random.chance(0.5) ? random.uniforms(kFloat32, {shape.back()}, 0.1, 1) : Array{};
  const int32_t dtype = narrow_type(random);
  linear_tests::check_dequantize(x, scale, columns, dtype, row_layout(random, shape));
}

template <bool kIsAttention>
void draw_block(Random& random) {
  check(block_tests::random_case(random, kIsAttention));
}

void draw_attention_block(Random& random) {
  if (random.chance(0.4)) return draw_block<true>(random);
  const block_tests::BlockCase c = block_tests::random_case(random, true);
  check_with_cache(c, random.pick({0, 3, 16}));
}

constexpr const char* kNormOutputs = "out sum mean variance out_scale";
constexpr const char* kAttentionGradients =
    "grad_q grad_k grad_v grad_bias grad_block_bias grad_relative_bias grad_sinks";
constexpr const char* kBlockGradients =
    "grad_x grad_qkv_* grad_out_* grad_up_* grad_gate_* grad_down_* grad_norm_* grad_bias grad_block_bias "
    "grad_relative_bias grad_sinks";

constexpr Operation kOperations[] = {
    {.name = "attention", .draw = draw_attention, .outputs = "out lse", .weight = 5},
    {"padded_attention", draw_padded_attention},
    {.name = "attention_backward", .draw = draw_attention_backward, .outputs = kAttentionGradients, .weight = 2},
    {"append_to_cache", draw_append, "k_cache v_cache new_cache_lengths q_out",
     "new_cache_lengths=cache_lengths q_out=q"},
    {"rotary", draw_rotary, "out", "out=x"},
    {"merge_attention", draw_merge, "out lse", "out=out_a lse=lse_a"},
    {"lengths_to_offsets", draw_lengths_to_offsets, "offsets"},
    {"mask_to_offsets", draw_mask_to_offsets, "offsets"},
    {.name = "jagged_jagged_bmm", .draw = draw_jagged_jagged, .weight = 2},
    {.name = "jagged_dense_bmm", .draw = draw_jagged_dense, .weight = 2},
    {"jagged_pairwise_bmm", draw_pairwise},
    {"square_jagged_bmm", draw_square_jagged},
    {"jagged_softmax", draw_softmax, "out", "out=values"},
    {"jagged_softmax_backward", draw_softmax_backward, "grad_values", "grad_values=grad_out"},
    {"jagged_reduce", draw_reduce},
    {"jagged_reduce_backward", draw_reduce_backward, "grad_values"},
    {"jagged_to_padded", draw_to_padded},
    {"padded_to_jagged", draw_to_jagged},
    {"jagged_elementwise", draw_elementwise, "out", "out=x out=y"},
    {"jagged_select", draw_selection<false>, "out out_offsets"},
    {"jagged_select_backward", draw_selection<true>, "grad_values"},
    {"norm", draw_norm, kNormOutputs, "out=x sum=residual", "", 3},
    {"norm_backward", draw_norm_backward, "grad_x grad_residual grad_scale grad_bias grad_x_bias",
     "grad_x=grad_out grad_residual=grad_sum", "", 2},
    {"embedding_norm", draw_embedding_norm, kNormOutputs},
    {"round", draw_round, "out", "out=x"},
    {.name = "linear", .draw = draw_linear, .weight = 2},
    {"matmul_int8", draw_matmul_int8},
    {"quantized_linear", draw_quantized_linear},
    {"quantize", draw_quantize, "out scale"},
    {"dequantize", draw_dequantize},
    {"fused_attention", draw_attention_block, "out lse k_cache v_cache new_cache_lengths",
     "out=x new_cache_lengths=cache_lengths", "grad_*"},
    {"fused_attention_backward", draw_block<true>, kBlockGradients, "grad_x=grad_out", "out lse"},
    {"fused_feedforward", draw_block<false>, "out", "out=x", "grad_*"},
    {"fused_feedforward_backward", draw_block<false>, kBlockGradients, "grad_x=grad_out", "out"},
    {.name = "hstu_attention", .draw = draw_hstu<hstu_tests::kForward>, .weight = 2},
    {"hstu_attention_backward", draw_hstu<hstu_tests::kBackward>,
     "grad_q grad_k grad_v grad_position_bias grad_time_bias"},
    {"jagged_concat", draw_join, "out out_offsets"},
    {"jagged_split", draw_join, "x y"},
};

}  // namespace

std::span<const Operation> operations() { return kOperations; }

}  // namespace robustness
