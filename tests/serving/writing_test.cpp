// Appending, rotating and merging, and a decoding loop made of them.
#include <algorithm>
#include <cmath>
#include <optional>

#include "serrate/memory.h"
#include "serving/append.hpp"
#include "support/graph.hpp"

using namespace serving_tests;

namespace {

// The last key of each sequence.
Array last_rows(const Inputs& in, const Array& rows) {
  Array result{rows.dtype, {in.c.batch(), 1, in.c.key_heads(), in.c.dim}, {}};
  for (int64_t b = 0; b < in.c.batch(); ++b) {
    const Array row = rows_of(rows, in.key_side.first_rows[b + 1] - 1, in.key_side.first_rows[b + 1]);
    result.values.insert(result.values.end(), row.values.begin(), row.values.end());
  }
  return result;
}

void check_decoding(const Backend& backend, const Format& format) {
  constexpr int kSteps = 100;
  Case c{
      .queries = {1, 1, 1}, .keys = {kSteps, 14 + kSteps, 90 + kSteps}, .dtype = kBFloat16, .heads = 4, .kv_heads = 2};
  const Inputs whole = cached_inputs(c, format);
  const CachedCall call(backend, whole, format);
  for (int64_t& keys : c.keys) keys -= kSteps;
  const DeviceTensor k = input(backend, last_rows(whole, whole.k)), v = input(backend, last_rows(whole, whole.v));
  const serrate_append_to_cache_args append{.struct_size = sizeof append,
                                            .k = k,
                                            .v = v,
                                            .k_cache = call.k_cache,
                                            .v_cache = call.v_cache,
                                            .cache_lengths = call.cache_lengths,
                                            .new_cache_lengths = call.cache_lengths,
                                            .page_table = call.page_table,
                                            .k_scale = call.k_scale,
                                            .v_scale = call.v_scale};
  // The cache keeps the prompts alone; the rest must come from the appends.
  for (const DeviceTensor& cache : {call.k_cache, call.v_cache}) {
    Array values = cache.read();
    for (int64_t i = 0; i < 3 * kSteps; ++i) {
      std::fill_n(&values[call.places.row(i % 3, c.keys[i % 3] + i / 3) * 2 * c.dim], 2 * c.dim, kNaN);
    }
    cache.write(values);
  }
  call.cache_lengths.write(vector_of(kInt32, c.keys));
  int64_t bytes[2] = {};
  must(serrate_append_to_cache_workspace_size(backend.context, &append, &bytes[0]));
  must(serrate_attention_workspace_size(backend.context, &call.args, &bytes[1]));
  const DeviceTensor workspace = workspace_of(backend, std::max(bytes[0], bytes[1]));
  const auto enqueue = [&] {
    must(serrate_append_to_cache(backend.context, &append, workspace.data(), bytes[0], backend.stream));
    must(serrate_attention(backend.context, &call.args, workspace.data(), bytes[1], backend.stream));
  };
  std::optional<Graph> graph;
  if (backend.is_gpu) graph.emplace(backend, enqueue);
  for (int step = 0; step < kSteps; ++step) {
    CAPTURE(step);
    for (int64_t& keys : c.keys) ++keys;
    c.q_deviation = 1 + step % 3;
    // A sequence's keys do not depend on its length, so these go on from those of the step before.
    const Inputs inputs = cached_inputs(c, format);
    call.q.write(inputs.q);
    k.write(last_rows(inputs, inputs.k));
    v.write(last_rows(inputs, inputs.v));
    graph ? must(graph->replay()) : enqueue();
    REQUIRE(matches(call.result(), inputs, Reference(inputs)));
  }
  CHECK(same_bits(call.cache_lengths.read(), vector_of(kInt32, c.keys)));
}

Outcome merge(const Backend& backend, const serrate_merge_attention_args& args) {
  return run(backend, serrate_merge_attention_workspace_size, serrate_merge_attention, args);
}

}  // namespace

TEST_SUITE("serving/writing") {
  TEST_CASE("an append writes the new rows and nothing else") {
    for (const int32_t dtype : kFloatTypes) {
      for (const Format format : {Format{}, Format{16}, Format{3, true}}) {
        check_append({.dtype = dtype, .format = format});
        check_append({.dtype = dtype, .format = format, .pairs = 32, .storage = Storage::kPadded});
        check_append({dtype, format, 72, 16, true, Storage::kPackedWithLengths, 8, kInt64, false});
        check_append(
            {.dtype = dtype, .format = format, .dim = 13, .pairs = 5, .interleaved = dtype == kFloat16, .gap = 1});
      }
    }
    check_append({.format = {1}, .dim = 40, .pairs = 8, .before = {3}, .added = {70}});
    check_append(
        {.format = {2}, .dim = 2, .before = Random(1).lengths(1100, 0, 4), .added = Random(2).lengths(1100, 0, 3)});
  }

  TEST_CASE("every bfloat16 value becomes the nearest FP8 value") {
    Array values = filled(kBFloat16, {1, 256, 1, 256});
    for (int64_t i = 0; i < values.size(); ++i) {
      const auto bits = static_cast<uint16_t>(i);
      values[i] = decode(kBFloat16, &bits);
    }
    for (const Backend& backend : backends()) {
      CAPTURE(backend.name);
      const DeviceTensor k = input(backend, values), lengths = input(backend, vector_of(kInt32, {0}));
      const DeviceTensor k_cache = output(backend, kFloat8, values.shape),
                         v_cache = output(backend, kFloat8, values.shape);
      const serrate_append_to_cache_args args{sizeof args, k, k, k_cache, v_cache, lengths};
      must(run(backend, serrate_append_to_cache_workspace_size, serrate_append_to_cache, args));
      const Array stored = k_cache.read();
      CHECK(same_bits(stored, converted(values, kFloat8)));
      CHECK(stored[0x7F80] == 448);
      CHECK(stored[0x3B00] == 0x1p-9);
    }
  }

  TEST_CASE("a fault writes nothing") {
    for (const Backend& backend : backends()) {
      CAPTURE(backend.name);
      Append full{backend, {.before = {3, 63}, .added = {5, 1}}};
      full.lengths.write(vector_of(kInt32, {3, 64}));
      full.check_fault("fault in append_to_cache: sequence 1 would have 65 keys");
      full.lengths.write(vector_of(kInt32, {-1, 64}));
      full.check_fault("sequence 0 starts at position -1");

      Append paged{backend, {.format = {4}, .pairs = 8, .index_dtype = kInt64}};
      for (const int64_t page : {int64_t{-1}, paged.places.entries, int64_t{1} << 32}) {
        for (const int64_t sequence : {0, 1}) {
          Places places = paged.places;
          places.page(sequence, 7) = static_cast<double>(page);
          paged.page_table.write(places.table);
          paged.check_fault(text("page_table[%ld] holds %ld;", sequence, page));
        }
      }
      paged.page_table.write(paged.places.table);
      paged.lengths.write(vector_of(kInt64, {0, 30, 15, 31}));
      paged.check_fault("sequence 3 reaches position 40");
      paged.offsets.write(vector_of(kInt64, {2, 42, 2, 42, 43}));
      paged.check_fault("offsets[2] is 2");
    }
  }

  TEST_CASE("a scale that would lose the new tokens is a fault") {
    for (const Backend& backend : backends()) {
      for (const double scale : {0.0, -0.0, 1e-40, double{INFINITY}, kNaN}) {
        CAPTURE(backend.name);
        CAPTURE(scale);
        Append keys{backend, {.format = {.float8 = true}}}, values{backend, {.format = {.float8 = true}}};
        keys.k_scale[2] = scale;
        keys.args.k_scale = keys.put(keys.k_scale);
        keys.check_fault("k_scale is zero, subnormal or not finite for head 2");
        values.args.v_scale = values.put(filled(kFloat32, {1}, scale));
        values.check_fault("v_scale is zero, subnormal or not finite for head 0");
      }
    }
  }

  TEST_CASE("bad arguments of an append are refused by name") {
    for (const Backend& backend : backends()) {
      const Append good{backend, {.format = {16}, .pairs = 32}};
      const auto refuses = [&](const char* message, const auto& change) {
        Append changed = good;
        change(changed.args);
        CHECK(fails_with(changed.run(), SERRATE_ERROR_INVALID_ARGUMENT, message));
      };
      refuses("cache_lengths", [](auto& args) { args.cache_lengths = {}; });
      refuses("k_cache is bfloat16", [](auto& args) { args.k_cache.dtype = kBFloat16; });
      refuses("k_cache has shape", [](auto& args) { args.page_table = {}; });
      refuses("v_cache has shape", [](auto& args) { args.v_cache.shape[1] = 8; });
      refuses("page_table has shape", [](auto& args) { args.page_table.shape[0] = 3; });
      refuses("cos has 33 columns", [](auto& args) { args.cos.shape[1] = args.sin.shape[1] = 33; });
      refuses("without cos and sin", [](auto& args) { args.cos = args.sin = {}; });
      refuses("q_out", [](auto& args) { args.q_out = {}; });
      refuses("k_cache overlaps", [](auto& args) { args.v_cache.address = args.k_cache.address; });
    }
  }

  TEST_CASE("slots 2^30 elements apart" * needs_gpu()) {
    constexpr int64_t kApart = int64_t{1} << 30;
    const Array rows = Random(1).normals(kFloat16, {2, 1, 64});
    for (const Backend& backend : gpu_backends()) {
      CAPTURE(backend.name);
      const auto memory = allocate(backend, 2 * (4 * kApart + 2048));
      const auto slot = [&](int64_t index) { return memory.get() + 2 * index * kApart; };
      for (const int64_t index : {0, 4}) must(serrate_fill(backend.context, slot(index), 0, 4096, backend.stream));
      serrate_tensor k_cache = shape_only(kFloat16, {5, 16, 1, 64});
      k_cache.address = reinterpret_cast<intptr_t>(slot(0));
      k_cache.strides[0] = kApart;
      serrate_tensor v_cache = k_cache;
      v_cache.address += 2048;
      const DeviceTensor k = input(backend, rows), table = input(backend, filled(kInt32, {1, 1}, 4));
      const DeviceTensor lengths = input(backend, vector_of(kInt32, {0}));
      const serrate_append_to_cache_args append{sizeof append, k, k, k_cache, v_cache, lengths, lengths, table};
      must(run(backend, serrate_append_to_cache_workspace_size, serrate_append_to_cache, append));
      const DeviceTensor copy = output(backend, kFloat16, rows.shape);
      for (const int64_t index : {0, 4}) {
        must(serrate_copy_on_device(backend.context, copy.data(), slot(index), 256, backend.stream));
        CHECK(same_bits(copy.read(), index == 4 ? rows : filled(kFloat16, rows.shape)));
      }
      // Each query sees its own key alone, so attention must return the values.
      for (const int32_t batch_invariant : {0, 1}) {
        copy.poison();
        const serrate_attention_args args{.struct_size = sizeof args,
                                          .q = k,
                                          .k = k_cache,
                                          .v = v_cache,
                                          .out = copy,
                                          .kv_lengths = lengths,
                                          .page_table = table,
                                          .left_span = 1,
                                          .causal = 1,
                                          .batch_invariant = batch_invariant};
        must(run(backend, serrate_attention_workspace_size, serrate_attention, args));
        CHECK(is_close(copy.read(), rows, 0, 0x1p-10));
      }
    }
  }

  TEST_CASE("one graph decodes 100 steps as the lengths grow") {
    for (const Backend& backend : backends()) {
      for (const Format format : {Format{}, Format{16, true}}) {
        INFO(backend.name, ", page size ", format.page_size);
        check_decoding(backend, format);
      }
    }
  }

  TEST_CASE("rotary embedding alone, and its inverse") {
    const Sizes counts = {5, 0, 20}, starts = {100, 7, 0};
    Random random(2);
    const Array cos = random.uniforms(kFloat32, {105, 16}, -1, 1), sin = random.uniforms(kFloat32, {105, 16}, -1, 1);
    for (int variant = 0; variant < 6; ++variant) {
      const bool interleaved = variant % 2 == 1, inverse = variant >= 4, in_place = variant >= 2;
      const Inputs in({.queries = counts,
                       .dtype = kFloatTypes[variant % 3],
                       .dim = 32 + variant / 2 * 12,
                       .q_storage = variant < 3 ? Storage::kPacked : Storage::kPadded,
                       .spare_rows = 2});
      Array exact = filled(kFloat64, in.q.shape);
      for (int64_t b = 0; b < 3; ++b) {
        for (int64_t i = 0; i < counts[b] * in.c.heads; ++i) {
          const int64_t first = (in.query_side.first_rows[b] * in.c.heads + i) * in.c.dim;
          std::copy_n(&in.q.values[first], in.c.dim, &exact[first]);
          rotate(&exact[first], cos, sin, (variant > 0 ? starts[b] : 0) + i / in.c.heads, interleaved, inverse);
        }
      }
      for (const Backend& backend : backends()) {
        INFO(backend.name, ", variant ", variant);
        const Call call(backend, in);
        const DeviceTensor cosines = input(backend, cos), sines = input(backend, sin),
                           &out = in_place ? call.q : call.out;
        const DeviceTensor positions = input(backend, variant > 0 ? vector_of(kInt64, starts) : Array{});
        serrate_rotary_args args{sizeof args, call.q, out, cosines, sines, call.q_offsets, call.q_lengths, positions};
        args.interleaved = interleaved ? 1 : 0;
        args.inverse = inverse ? 1 : 0;
        REQUIRE(succeeds(run(backend, serrate_rotary_workspace_size, serrate_rotary, args)));
        CHECK(is_accurate(out.read(), exact, converted(exact, in.c.dtype)));
        args.cos.shape[0] = args.sin.shape[0] = variant > 0 ? 104 : 19;
        CHECK(fails_with(run(backend, serrate_rotary_workspace_size, serrate_rotary, args), SERRATE_ERROR_FAULT,
                         variant > 0 ? "rotary: sequence 0 reaches position 104" : "sequence 2 reaches position 19"));
      }
    }
  }

  TEST_CASE("merging two ranges of keys gives attention over both") {
    for (int variant = 0; variant < 6; ++variant) {
      const Inputs in({.queries = {9, 9, 9},
                       .keys = {60, 60, 60},
                       .dtype = kFloatTypes[variant % 3],
                       .heads = 3,
                       .dim = variant < 3 ? 72 : 5,
                       .q_storage = variant % 2 == 0 ? Storage::kPacked : Storage::kPadded,
                       .kv_storage = Storage::kPadded});
      const Reference reference(in);
      for (const Backend& backend : backends()) {
        INFO(backend.name, ", variant ", variant);
        std::vector<Call> parts;
        for (const auto& [begin, end] : {std::pair{0, 13}, std::pair{13, 60}}) {
          Call& part = parts.emplace_back(backend, in);
          part.args.k = slice(part.k, 1, begin, end);
          part.args.v = slice(part.v, 1, begin, end);
          part.args.kv_lengths = {};
          part.args.q_lengths = {};
          must(part.run());
        }
        const Call& a = parts[0];
        const DeviceTensor out = variant < 2 ? output(backend, kFloat32, in.out_shape()) : a.out;
        const serrate_merge_attention_args args{sizeof args, a.out, a.lse, parts[1].out, parts[1].lse, out, a.lse};
        REQUIRE(succeeds(merge(backend, args)));
        CHECK(is_close(out.read(), reference.out, 4 * spacing(in.c.dtype, 2)));
        CHECK(is_close(a.lse.read(), reference.lse, in.c.dtype == kFloat32 ? 1e-5 : 1e-3));
      }
    }
  }

  TEST_CASE("merging parts whose log-sum-exp is the lowest or the largest float") {
    const auto rows = [](const std::vector<double>& values) { return Array{kFloat32, {3, 1, 1}, values}; };
    const auto sums = [](const std::vector<double>& values) { return Array{kFloat32, {1, 3}, values}; };
    const double most = largest_finite(kFloat32);
    for (const Backend& backend : backends()) {
      CAPTURE(backend.name);
      const DeviceTensor a = input(backend, rows({1, 1, 1})), b = input(backend, rows({3, 3, 3}));
      const DeviceTensor lse_a = input(backend, sums({-most, -most, most}));
      const DeviceTensor lse_b = input(backend, sums({2, -most, -most}));
      const DeviceTensor out = output(backend, kFloat32, {3, 1, 1}), lse = output(backend, kFloat32, {1, 3});
      must(merge(backend, {sizeof(serrate_merge_attention_args), a, lse_a, b, lse_b, out, lse}));
      CHECK(same_bits(out.read(), rows({3, 2, 1})));
      CHECK(same_bits(lse.read(), sums({2, -most, most})));
    }
  }

  TEST_CASE("merging empty, distant and broken parts") {
    const auto rows = [](const std::vector<double>& values) { return Array{kFloat32, {5, 1, 1}, values}; };
    const auto sums = [](const std::vector<double>& values) { return Array{kFloat32, {1, 5}, values}; };
    for (const Backend& backend : backends()) {
      CAPTURE(backend.name);
      const DeviceTensor a = input(backend, rows({kNaN, 1, kNaN, 3, 1})),
                         b = input(backend, rows({2, kNaN, kNaN, 4, 1}));
      const DeviceTensor lse_a = input(backend, sums({-kInfinity, 5, -kInfinity, 1000, kNaN}));
      const DeviceTensor lse_b = input(backend, sums({-3, -kInfinity, -kInfinity, -1000, 0}));
      const DeviceTensor out = output(backend, kFloat32, {5, 1, 1}), lse = output(backend, kFloat32, {1, 5});
      serrate_merge_attention_args args{sizeof args, a, lse_a, b, lse_b, out, lse};
      REQUIRE(succeeds(merge(backend, args)));
      CHECK(same_bits(out.read(), rows({2, 1, 0, 3, kNaN})));
      CHECK(same_bits(lse.read(), sums({-3, 5, -kInfinity, 1000, kNaN})));
      args.out_b.shape[0] = 4;
      CHECK(fails_with(merge(backend, args), SERRATE_ERROR_INVALID_ARGUMENT, "out_b has shape"));
    }
  }
}
