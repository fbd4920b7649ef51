// The GPU's short cuts from a dot product to a weight, and the scores at which it must leave them.
#include <cmath>
#include <functional>

#include "attention/check.hpp"

using namespace attention_tests;

namespace {

// Both ways in which the Hopper kernel shares out its work, and each of its counts of keys in a block.
constexpr std::pair<int32_t, int64_t> kHalfVariants[] = {{kFloat16, 64}, {kBFloat16, 128}, {kFloat16, 256}};

// Makes the scaled dot product of query i and key j about 1 - i % 4 * fall times level(j), plus a little noise.
Inputs with_levels(Case c, const std::function<double(int64_t)>& level, double fall = 0) {
  c.heads = 1;
  c.scale = 0.125;
  c.q_deviation = 0.1;
  Inputs inputs(c);
  for (int64_t b = 0; b < c.batch(); ++b) {
    for (int64_t i = 0; i < c.queries[b]; ++i) {
      inputs.q[(inputs.query_side.first_rows[b] + i) * c.dim] = 8 * (1 - static_cast<double>(i % 4) * fall);
    }
    for (int64_t j = 0; j < c.key_counts()[b]; ++j) {
      inputs.k[(inputs.key_side.first_rows[b] + j) * c.dim] = round_to(c.dtype, level(j));
    }
  }
  return inputs;
}

void check_levels(Case c, const std::function<double(int64_t)>& level, double fall = 0) {
  c.queries = {190, 20};
  c.keys = {400, 30};
  for (const auto& [dtype, dim] : kHalfVariants) {
    c.dtype = dtype;
    c.dim = dim;
    check(with_levels(c, level, fall));
  }
}

void check_slopes(Case c, const std::vector<double>& slopes) {
  c.heads = std::ssize(slopes);
  c.alibi = {Fill::kNormal, "h"};
  for (const auto& [dtype, dim] : kHalfVariants) {
    c.dtype = dtype;
    c.dim = dim;
    Inputs inputs(c);
    inputs.alibi.values = slopes;
    check(inputs);
  }
}

// Plain scores, and each option that has kernels of its own.
std::vector<Case> kinds() {
  return {{}, {.softcap = 200}, {.alibi = {Fill::kNormal, "h"}}, {.bias = {Fill::kNormal, "qk"}}};
}

}  // namespace

TEST_SUITE("attention/scores" * needs_gpu()) {
  // A series stands in for tanh(x) while |x| < 0.7, and a shorter one while |x| < 0.36.
  TEST_CASE("a soft cap of scores inside, at and beyond the series' reach") {
    constexpr double kCap = 30;
    for (const double top : {0.2, 0.35, -0.35, 0.365, 0.68, -0.68, 0.705, -0.705, 1.0, -1.0, 4.0}) {
      CAPTURE(top);
      const auto level = [&](int64_t key) { return kCap * top * (1 - static_cast<double>(key * 7 % 16) / 128); };
      check_levels({.softcap = kCap}, level);
    }
  }

  TEST_CASE("a soft cap of small scores under a mask") {
    for (const int64_t left_span : {0, 150}) {
      check_levels({.softcap = 50, .left_span = left_span, .causal = true}, [](int64_t key) { return std::sin(key); });
    }
  }

  TEST_CASE("a soft cap of rows that cross the series' reach") {
    for (const double far : {0.8, -0.8, 30.0, -3000.0}) {
      CAPTURE(far);
      const auto level = [&](int64_t key) { return 3 * (key == 5 || key == 261 ? far : 0.55 * std::sin(key)); };
      check_levels({.softcap = 3, .causal = far < 0}, level, 0.5);
    }
  }

  TEST_CASE("a soft cap or a scale so far from 1 that its powers leave float32") {
    for (const double softcap : {1e-12, 2e-6, 1e5, 1e6, 1e12}) {
      check({.queries = {140, 9}, .softcap = softcap, .causal = true});
    }
    for (const double scale : {1e-30, 2e-6, 100.0}) {
      check({.queries = {140, 9}, .scale = scale, .softcap = 1.5});
      check({.queries = {140, 9}, .scale = scale, .alibi = {Fill::kNormal, "h"}, .q_deviation = 0.01});
    }
  }

  TEST_CASE("ALiBi with negative, zero and steep slopes") {
    for (const bool causal : {false, true}) {
      check_slopes({.queries = {270, 20}, .causal = causal}, {-0.03125, 0, 40});
    }
  }

  TEST_CASE("ALiBi with slopes of both signs over heads that share their keys") {
    check_slopes({.queries = {37, 3}, .keys = {290, 30}, .kv_heads = 1, .top_left = true},
                 {0.5, 0.25, 0, 0.0625, 2, 0.015625, 1, 0.0078125});
    check_slopes({.queries = {70, 3}, .keys = {200, 30}, .kv_heads = 2}, {0.5, -0.0625, 0.015625, 0.125});
  }

  TEST_CASE("ALiBi over many blocks on both sides of the diagonal") {
    check_slopes({.queries = {700}}, {0.0078125});
    for (const bool top_left : {false, true}) {
      check_slopes({.queries = {400, 70, 130, 70}, .keys = {130, 400, 0, 256}, .top_left = top_left}, {0.03125});
    }
  }

  TEST_CASE("ALiBi in a window") {
    const std::pair<int64_t, int64_t> spans[] = {{1, 1}, {200, 0}, {0, 170}, {150, 140}};
    for (const auto& [left, right] : spans) {
      check_slopes(
          {.queries = {390, 100}, .keys = {150, 450}, .left_span = left, .right_span = right, .top_left = left > 150},
          {0.03125});
    }
  }

  TEST_CASE("one score far above the rest, early or late in a row") {
    for (const Case& c : kinds()) {
      for (const int64_t place : {70, 301}) {
        CAPTURE(place);
        // The last row of each four sees the same score far below the rest.
        check_levels(
            c, [&](int64_t key) { return key == place ? 40 : 0; }, 0.5);
      }
    }
  }

  TEST_CASE("scores that creep up or down, above zero or below it") {
    for (const Case& c : kinds()) {
      check_levels(
          c, [](int64_t key) { return static_cast<double>(key) / 25 - 1; }, 0.5);
      check_levels(c, [](int64_t key) { return static_cast<double>(key) / 25 - 60; });
    }
  }

  TEST_CASE("NaN in a key spoils the rows that see it, and no others") {
    constexpr int64_t kKey = 140;
    for (Case c : kinds()) {
      for (const auto& [dtype, dim] : kHalfVariants) {
        c.queries = {400};
        c.dtype = dtype;
        c.heads = 1;
        c.dim = dim;
        c.causal = true;
        Inputs inputs(c);
        Reference reference(inputs);
        inputs.k[kKey * dim] = kNaN;
        for (int64_t i = kKey * dim; i < reference.out.size(); ++i) reference.out[i] = reference.lse[i / dim] = kNaN;
        for (int64_t i = kKey * dim; i < reference.out.size(); ++i) reference.plain_out[i] = kNaN;
        for (const Backend& backend : gpu_backends()) check_routes(Call(backend, inputs), inputs, reference);
      }
    }
  }
}
