// Scores so large that their rounding to float32 is beyond the range of a weight. Only the highest then count.
#include <algorithm>
#include <cmath>

#include "attention/check.hpp"

using namespace attention_tests;

namespace {

constexpr std::pair<int32_t, int64_t> kTypesAndDims[] = {
    {kFloat16, 32}, {kFloat16, 64}, {kBFloat16, 128}, {kFloat16, 256}, {kFloat32, 32}};

// Every kernel's share: long sequences, a short one, and few queries over many keys.
std::vector<Case> batches() {
  return {{.queries = {150, 20}, .keys = {400, 30}, .heads = 1}, {.queries = {1, 3}, .keys = {2100, 700}, .heads = 1}};
}

// The reference's own bounds grow with the scores, and would let anything finite pass.
void check_tightly(const Inputs& inputs) {
  Reference reference(inputs);
  const double largest = std::abs(std::ranges::max(inputs.v.values, {}, [](double v) { return std::abs(v); }));
  std::ranges::fill(reference.out_slack.values, 4 * spacing(inputs.c.dtype, largest));
  for (const Backend& backend : backends()) check_routes(Call(backend, inputs), inputs, reference);
}

// Only the first column counts. Two keys, far apart, lead every other. With a `shift` of -200, all scores are negative.
Inputs with_two_leaders(const Case& c, double shift) {
  Inputs inputs(c);
  for (int64_t i = 0; i < inputs.q.size() / c.dim; ++i) inputs.q[i * c.dim] = 8 + static_cast<double>(i % 64) / 16;
  for (int64_t b = 0; b < c.batch(); ++b) {
    double* const keys = &inputs.k[inputs.key_side.first_rows[b] * c.dim];
    for (int64_t j = 0; j < c.keys[b]; ++j) keys[j * c.dim] = shift + static_cast<double>(j % 50);
    keys[5 * c.dim] = keys[c.keys[b] * 3 / 4 * c.dim] = shift + 100;
  }
  return inputs;
}

}  // namespace

TEST_SUITE("attention/huge_scores") {
  TEST_CASE("two equal keys that lead by far share all of the weight") {
    for (Case c : batches()) {
      for (const auto& [dtype, dim] : kTypesAndDims) {
        for (const double scale : {3e3, 1e4, 1e6, 1e12}) {
          c.dtype = dtype;
          c.dim = dim;
          c.scale = scale;
          c.q_deviation = 0;
          for (const double shift : {0.0, -200.0}) check_tightly(with_two_leaders(c, shift));
        }
      }
    }
  }

  TEST_CASE("a huge ALiBi slope leaves the nearest key, however far that is") {
    for (const auto& [dtype, dim] : kTypesAndDims) {
      for (const bool top_left : {false, true}) {
        Inputs inputs({.queries = {170, 25},
                       .keys = {top_left ? 100 : 135, 9},
                       .dtype = dtype,
                       .heads = 1,
                       .dim = dim,
                       .top_left = top_left,
                       .alibi = {Fill::kNormal, "h"}});
        for (const double slope : {3e5F, 7e8F, 1e15F}) {
          inputs.alibi.values = {slope};
          check_tightly(inputs);
        }
      }
    }
  }
}
