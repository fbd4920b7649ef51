// Attention whose queries are FP8 too, and prefill over FP8 pages. The reference takes the same rounded inputs.
#include <algorithm>
#include <cmath>

#include "serving/cache.hpp"

using namespace serving_tests;

namespace {

constexpr Format kBoth[] = {{16, true}, {16, true, true}};

Case mixed(Case c) {
  c.queries = {150, 1, 0, 40, 3};
  c.keys = {150, 333, 20, 400, 0};
  return c;
}

Call float8_call(const Backend& backend, const Inputs& rounded) {
  Call call(backend, rounded);
  call.args.q = call.q = input(backend, converted(rounded.q, kFloat8));
  call.args.k = call.k = input(backend, converted(rounded.k, kFloat8));
  call.args.v = call.v = input(backend, converted(rounded.v, kFloat8));
  return call;
}

}  // namespace

TEST_SUITE("serving/float8") {
  TEST_CASE("FP8 queries of each tuned head size give each type of result") {
    for (const int64_t dim : kTunedDims) {
      check_cached(mixed({.heads = 4, .kv_heads = 2, .dim = dim}), {0, true, true});
      check_cached(mixed({.dtype = kBFloat16, .dim = dim, .causal = true}), {32, true, true});
    }
    check_cached(mixed({.dtype = kFloat32, .heads = 1}), {16, true, true});
  }

  TEST_CASE("FP8 takes any page size, layout and option") {
    for (const Format format : kBoth) {
      for (const int64_t page_size : {1, 7, 256})
        check_cached(mixed({.heads = 1, .dim = 128}), {page_size, true, format.float8_queries});
      check_cached(mixed({.dim = 7, .value_dim = 33, .memory = Memory::kOddGaps}), format);
      check_cached(mixed({.dim = 80, .value_dim = 144, .memory = Memory::kHeadsFirst}), format);
      check_cached(mixed({.q_storage = Storage::kPadded, .left_span = 70, .causal = true, .spoiled = {1}}), format);
      for (const int32_t dtype : {kFloat16, kBFloat16}) {
        check_cached(mixed({.dtype = dtype, .softcap = 3, .sinks = {Fill::kNormal, "h"}}), format);
        check_cached(mixed({.dtype = dtype, .heads = 1, .dim = 256, .bias = {Fill::kMinusInfinity, "bhqk"}}), format);
      }
    }
  }

  TEST_CASE("packed FP8 needs no cache") {
    Inputs rounded({.queries = {200, 0, 9}, .dtype = kBFloat16, .dim = 128});
    for (Array* rows : {&rounded.q, &rounded.k, &rounded.v}) rows->values = converted(*rows, kFloat8).values;
    for (const Backend& backend : backends()) check_float8(float8_call(backend, rounded), rounded);
  }

  TEST_CASE("FP8 weights keep many small terms, after one large one or among equals") {
    constexpr int64_t kKeys = 8192, kDim = 128;
    for (const double first_key : {0.0, 1.0}) {
      Inputs inputs({.queries = {70}, .keys = {kKeys}, .heads = 1, .dim = kDim});
      std::ranges::fill(inputs.q.values, 1);
      for (int64_t i = 0; i < kKeys * kDim; ++i) {
        inputs.k[i] = i < kDim ? first_key : -0.0625;
        inputs.v[i] = i < kDim ? 0 : 1.875;
      }
      const Reference reference(inputs);
      for (const Backend& backend : backends()) {
        CAPTURE(backend.name);
        const Call call = float8_call(backend, inputs);
        REQUIRE(succeeds(call.run()));
        CHECK(is_close(call.out.read(), reference.out, 0, 0.01));
      }
    }
  }

  TEST_CASE("bfloat16 queries beyond float16's range meet FP8 keys") {
    for (const double deviation : {0x1p-30, 0x1p30}) {
      for (const int64_t dim : {64, 128})
        check_cached(mixed({.dtype = kBFloat16, .dim = dim, .scale = 0.1 / deviation, .q_deviation = deviation}),
                     kBoth[0]);
    }
  }

  TEST_CASE("FP8 queries take tiny and huge scores") {
    for (const double scale : {1e-3, 3e3, 1e9})
      check_cached(mixed({.dim = 128, .scale = scale, .causal = true}), kBoth[1]);
  }

  TEST_CASE("a NaN among FP8 values stays one in bfloat16") {
    for (const Format format : kBoth) {
      const Inputs inputs = cached_inputs({.queries = {40}, .keys = {100}, .dtype = kBFloat16, .heads = 1}, format);
      for (const Backend& backend : backends()) {
        CAPTURE(backend.name);
        const CachedCall call(backend, inputs, format);
        Array values = call.v_cache.read();
        values[call.places.row(0, 50) * 64 + 5] = kNaN;
        call.v_cache.write(values);
        REQUIRE(succeeds(call.run()));
        const Array out = call.out.read();
        for (int64_t i = 0; i < out.size(); ++i) REQUIRE(std::isnan(out[i]) == (i % 64 == 5));
      }
    }
  }

  TEST_CASE("FP8 queries with bad arguments are refused by name") {
    const Inputs inputs = cached_inputs(mixed({}), kBoth[1]);
    for (const Backend& backend : backends()) {
      const CachedCall call(backend, inputs, kBoth[1]);
      const auto refuses = [&](const char* message, const auto& change) {
        Call changed = call;
        change(changed.args);
        CHECK(fails_with(changed.run(), SERRATE_ERROR_INVALID_ARGUMENT, message));
      };
      refuses("k is float16", [](auto& args) { args.k.dtype = args.v.dtype = kFloat16; });
      refuses("out is float8", [](auto& args) { args.out.dtype = kFloat8; });
      refuses("q_scale is given, but q is float16", [](auto& args) { args.q.dtype = kFloat16; });
      refuses("q_scale has 3 entries", [](auto& args) { args.q_scale.shape[0] = 3; });
    }
  }
}
