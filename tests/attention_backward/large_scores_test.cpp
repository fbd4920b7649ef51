// Rows whose log-sum-exp is too large for float32 to hold what their weights need.
#include <algorithm>
#include <cmath>

#include "attention_backward/check.hpp"

using namespace attention_tests;

namespace {

// Every kernel's share: short sequences for teams of one, two and four warps, and long ones of one item and of several.
Case batch(Case c) {
  c.queries = {9, 30, 150, 50, 70, 3, 100};
  c.keys = {12, 20, 300, 64, 100, 0, 90};
  return c;
}

Gradients after_forward(const Backend& backend, const Inputs& inputs, const BackwardReference& reference) {
  const BackwardCall call(backend, inputs, reference);
  must(call.forward.run());
  must(call.run());
  return call.result();
}

// In float32, -1e9 swallows a score as the lowest value does. The float64 reference needs the latter.
void check_masks(const Case& c, const Backward& options) {
  const Inputs lowest(c);
  const BackwardReference reference(lowest, options);
  Inputs billion = lowest;
  BackwardReference saved = reference;
  for (Array* array : {&billion.bias, &billion.block_bias, &saved.lse}) {
    for (double& value : array->values) {
      if (value < -1e30 && value > -kInfinity) value = round_to(array->dtype, -1e9);
    }
  }
  for (const Backend& backend : backends()) {
    check(BackwardCall(backend, lowest, reference), lowest, reference);
    check(BackwardCall(backend, billion, saved), lowest, reference);
  }
}

}  // namespace

TEST_SUITE("attention_backward/large_scores") {
  TEST_CASE("a finite mask on every key of a row, in each term") {
    for (const int32_t dtype : kFloatTypes) {
      const Case plain = batch({.dtype = dtype, .dim = 32});
      for (const bool term_gradients : {false, true}) {
        Case c = plain;
        c.bias = {Fill::kLowest, "b1qk", term_gradients};
        check_masks(c, {.grad_lse = true, .term_gradients = term_gradients});
        c = plain;
        c.causal = true;
        c.block_bias = {Fill::kLowest, "he"};
        check_masks(c, {.deterministic = true, .term_gradients = term_gradients});
      }
    }
  }

  TEST_CASE("such a mask with grouped heads, a window, a cap, ALiBi and dropout") {
    const Term mask{Fill::kLowest, "bhqk"};
    for (const Fill fill : {Fill::kLowest, Fill::kMinus10000}) {
      check_backward_variants(batch({.kv_heads = 1, .left_span = 70, .right_span = 9, .bias = {fill, "b1qk"}}),
                              {.term_gradients = false});
    }
    check_masks(batch({.dtype = kBFloat16, .dim = 256, .softcap = 2, .bias = mask}), {});
    check_masks(batch({.dtype = kBFloat16, .bias = mask, .alibi = {Fill::kNormal, "h"}, .dropout = {.rate = 0.3}}),
                {.term_gradients = false});
    check_masks(batch({.dtype = kFloat32, .dim = 40, .memory = Memory::kOddGaps, .bias = mask}), {});
  }

  TEST_CASE("a relative bias and sinks that are as low as the mask") {
    for (const int32_t dtype : {kFloat32, kBFloat16}) {
      for (const bool is_relative : {false, true}) {
        Case c = batch({.dtype = dtype, .dim = 32, .sinks = {Fill::kNormal, "h"}});
        (is_relative ? c.relative_bias : c.bias) = {Fill::kLowest, is_relative ? "he" : "b1qk"};
        Inputs inputs(c);
        inputs.sinks[0] = -largest_finite(dtype);
        std::ranges::fill(inputs.relative_bias.values, -largest_finite(dtype));
        BackwardReference reference(inputs, {.grad_lse = true});
        // Without a bias's gradient, short sequences have a kernel of their own.
        if (!is_relative) reference.exact[kGradBias] = {};
        for (const Backend& backend : backends()) check(BackwardCall(backend, inputs, reference), inputs, reference);
      }
    }
  }

  TEST_CASE("a million added to the scores of some rows changes no gradient") {
    for (const auto& [dtype, dim] : kVariants) {
      check_raised_scores(batch({.dtype = dtype, .dim = dim}), {.grad_lse = true});
    }
    for (const int64_t dim : {64, 128, 256}) {
      check_raised_scores(batch({.dtype = kBFloat16, .heads = 4, .kv_heads = 2, .dim = dim, .causal = true}),
                          {.deterministic = true});
      check_raised_scores(
          batch({.dim = dim, .q_storage = Storage::kPadded, .left_span = 70, .dropout = {.rate = 0.3}}));
    }
    for (const int32_t dtype : kFloatTypes) {
      check_raised_scores(batch({.dtype = dtype, .sinks = {Fill::kNormal, "h", true}}), {.grad_lse = true});
    }
  }

  TEST_CASE("the same in one long sequence, which threads and blocks must share") {
    for (const bool deterministic : {false, true}) {
      check_raised_scores({.queries = {420, 2}, .keys = {900, 3}, .kv_heads = 1, .causal = deterministic},
                          {.deterministic = deterministic});
    }
  }

  TEST_CASE("the same where the kernel before took tall steps") {
    for (const int64_t dim : {64, 256})
      check_raised_scores({.queries = {2100}, .keys = {200}, .heads = 1, .dim = dim}, {});
  }

  TEST_CASE("where one key has all the weight, only its value has a gradient") {
    for (const auto& [dtype, dim] : kVariants) {
      for (const auto& [scale, rate] : {std::pair{1e7, 0.0}, {-1e10, 0.0}, {1e18, 0.2}}) {
        const Inputs inputs(batch({.dtype = dtype, .heads = 1, .dim = dim, .scale = scale, .dropout = {.rate = rate}}));
        const BackwardReference reference(inputs, {});
        const Array& grad_v = reference.exact[kGradV];
        const double largest = std::abs(std::ranges::max(grad_v.values, {}, [](double v) { return std::abs(v); }));
        for (const Backend& backend : backends()) {
          INFO(backend.name, ": ", describe(inputs.c));
          const Gradients found = after_forward(backend, inputs, reference);
          CHECK(is_close(found[kGradQ], filled(dtype, inputs.q.shape), 0));
          CHECK(is_close(found[kGradK], filled(dtype, inputs.k.shape), 0));
          CHECK(is_close(found[kGradV], grad_v, 4 * spacing(dtype, largest)));
        }
      }
    }
  }

  TEST_CASE("keys whose weights are too small for float16 still get their gradients") {
    constexpr int64_t kKeys = 200, kDim = 64;
    Inputs inputs({.queries = {kKeys}, .heads = 1, .dim = kDim, .scale = 1.0 / 64});
    // The first key leads by 17, so the others' weights are about 2^-24. Their values are large.
    for (int64_t key = 0; key < kKeys; ++key) {
      inputs.q[key * kDim] = 32;
      inputs.k[key * kDim] = key == 0 ? 34 : 0;
      for (int64_t d = 0; d < kDim && key > 0; ++d) inputs.v[key * kDim + d] *= 1024;
    }
    const BackwardReference reference(inputs, {});
    for (const Backend& backend : backends()) {
      const BackwardCall call(backend, inputs, reference);
      must(call.run());
      const Array found = call.result()[kGradK];
      double error = 0, total = 0;
      for (int64_t i = kDim; i < found.size(); ++i) {
        error += std::abs(found[i] - reference.exact[kGradK][i]);
        total += std::abs(reference.exact[kGradK][i]);
      }
      CHECK_MESSAGE(error < 0.002 * total, backend.name);
    }
  }

  TEST_CASE("large scores change no bit of another sequence's gradients") {
    for (const int32_t dtype : kFloatTypes) {
      const Inputs small({.queries = {200, 20, 200, 20}, .dtype = dtype});
      const BackwardReference reference(small, {.deterministic = true});
      Inputs large = small;
      const int64_t half = small.q.size() / 2;
      for (int64_t i = half; i < 2 * half; ++i) large.q[i] *= 8192;
      for (const Backend& backend : backends()) {
        INFO(backend.name, ": ", describe(small.c));
        const Gradients alone = after_forward(backend, small, reference);
        const Gradients beside = after_forward(backend, large, reference);
        for (const Gradient which : {kGradQ, kGradK, kGradV}) {
          const auto first = alone[which].values.begin();
          CHECK(std::equal(first, first + half, beside[which].values.begin()));
        }
      }
    }
  }
}
