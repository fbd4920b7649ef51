#include <cfloat>
#include <cmath>

#include "attention/check.hpp"

using namespace attention_tests;

namespace {

// Short and long sequences, with more keys than queries and with fewer.
Case mixed(Case c) {
  c.queries = {6, 150, 0, 30, 135, 4};
  c.keys = {13, 270, 5, 22, 70, 0};
  return c;
}

}  // namespace

TEST_SUITE("attention/options") {
  TEST_CASE("a result worked out by hand") {
    // Scores of 0 and log 3 weigh two values by 1/4 and 3/4; the first query is kept from the second key.
    Inputs inputs({.queries = {2}, .dtype = kFloat32, .heads = 1, .dim = 1, .scale = std::log(3.0), .causal = true});
    inputs.q.values = {1, 1};
    inputs.k.values = {0, 1};
    inputs.v.values = {4, 8};
    const Result wanted{{kFloat64, {2, 1, 1}, {4, 7}}, {kFloat64, {1, 2}, {0, std::log(4.0)}}};
    const Reference reference(inputs);
    CHECK(is_close(reference.out, wanted.out, 1e-6));
    CHECK(is_close(reference.lse, wanted.lse, 1e-6));
    check(inputs);
  }

  TEST_CASE("with and without the log-sum-exp") {
    for (const bool lse : {false, true}) check_variants(mixed({.spare_rows = 3, .lse = lse}));
  }

  TEST_CASE("causal, in either alignment") {
    for (const bool top_left : {false, true}) check_variants(mixed({.causal = true, .top_left = top_left}));
  }

  TEST_CASE("windows") {
    const std::pair<int64_t, int64_t> spans[] = {{1, 1}, {2, 0}, {0, 1}, {0, 40}, {9, 4}, {64, 65}, {129, 128}};
    for (const auto& span : spans) {
      check_variants(mixed({.left_span = span.first, .right_span = span.second}));
      check(mixed({.left_span = span.first, .right_span = span.second, .top_left = true}));
      check(mixed({.left_span = span.first, .right_span = span.second, .causal = true}));
    }
  }

  TEST_CASE("a window wider than any sequence changes nothing") {
    for (const int64_t span : {int64_t{1} << 30, int64_t{INT32_MAX}, (int64_t{1} << 32) + 2, INT64_MAX}) {
      check(mixed({.left_span = span, .right_span = span}));
    }
  }

  TEST_CASE("positive, negative and zero scales") {
    for (const double scale : {0.3, -0.2, DBL_MIN}) {
      check_variants(mixed({.scale = scale}));
      check_variants(mixed({.scale = scale, .causal = true}));
      check(mixed({.scale = scale, .bias = {Fill::kMinusInfinity, "bhqk"}}));
      check(mixed({.scale = scale, .softcap = 2, .alibi = {Fill::kNormal, "h"}, .sinks = {Fill::kNormal, "h"}}));
    }
  }

  TEST_CASE("large logits") {
    for (const double deviation : {30.0, 3000.0}) {
      check_variants(mixed({.q_deviation = deviation}));
      check_variants(mixed({.causal = true, .sinks = {Fill::kNormal, "h"}, .q_deviation = deviation}));
    }
  }

  TEST_CASE("logits that all lie far below zero, or that rise with every key") {
    for (const int32_t dtype : kFloatTypes) {
      for (const double step : {0.0, 0.5}) {
        Inputs inputs({.queries = {9, 140}, .keys = {30, 400}, .dtype = dtype, .heads = 1, .scale = 0.125});
        for (int64_t i = 0; i < inputs.q.size(); i += 64) inputs.q[i] = 8;
        for (int64_t j = 0; j < 430; ++j) inputs.k[j * 64] = round_to(dtype, -200 + step * static_cast<double>(j));
        check(inputs);
      }
    }
  }

  TEST_CASE("values near the top of the type's range") {
    for (const int32_t dtype : kFloatTypes) {
      Inputs inputs(mixed({.dtype = dtype}));
      for (double& value : inputs.v.values) value = std::abs(value) * (dtype == kFloat16 ? 0x1p14 : 0x1p100);
      check(inputs);
    }
  }

  TEST_CASE("soft cap") {
    for (const double softcap : {0.5, 50.0, 1e4}) check_variants(mixed({.softcap = softcap}));
    check_variants(mixed({.softcap = 20, .causal = true, .q_deviation = 100}));
    check_variants(mixed({.softcap = 1, .bias = {Fill::kMinusInfinity, "b1qk"}}));
  }

  TEST_CASE("ALiBi") {
    for (const char* axes : {"h", "bh"}) {
      check_variants(mixed({.alibi = {Fill::kNormal, axes}}));
      check_variants(mixed({.causal = true, .top_left = axes[0] == 'b', .alibi = {Fill::kNormal, axes}}));
    }
  }

  TEST_CASE("sinks, which are the log-sum-exp of a row with no key") {
    for (const bool is_float32 : {false, true}) {
      check_variants(mixed({.causal = true, .sinks = {Fill::kNormal, "h", is_float32}}));
    }
    for (const int32_t dtype : kFloatTypes) {
      Inputs inputs(mixed({.dtype = dtype, .heads = 4, .causal = true, .sinks = {Fill::kNormal, "h"}}));
      inputs.sinks.values = {-kInfinity, -200, 6, 200};
      check(inputs);
    }
  }

  TEST_CASE("allow_tf32 costs no more than rounding to TF32") {
    for (const int64_t dim : {20, 64, 128, 256}) check(mixed({.dtype = kFloat32, .dim = dim, .allow_tf32 = true}));
    check(mixed({.allow_tf32 = true}));
  }

  TEST_CASE("any value but 0 sets a flag") {
    const Inputs inputs(mixed({.causal = true}));
    const Reference reference(inputs);
    for (const Backend& backend : backends()) {
      Call call(backend, inputs);
      call.args.causal = call.args.batch_invariant = 256;
      check(call, inputs, reference);
    }
  }

  TEST_CASE("everything at once") {
    check_variants(mixed({.heads = 4,
                          .kv_heads = 2,
                          .value_dim = 96,
                          .scale = 0.2,
                          .softcap = 5,
                          .left_span = 100,
                          .right_span = 30,
                          .bias = {Fill::kBool, "b1qk"},
                          .block_bias = {Fill::kNormal, "he"},
                          .relative_bias = {Fill::kNormal, "he"},
                          .alibi = {Fill::kNormal, "bh"},
                          .sinks = {Fill::kNormal, "h"}}));
  }
}
