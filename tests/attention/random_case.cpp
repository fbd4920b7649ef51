#include "attention/case.hpp"

namespace attention_tests {
namespace {

int64_t random_length(Random& random) {
  if (random.chance(0.08)) return 0;
  if (random.chance(0.45)) return random.integer(1, 40);
  if (random.chance(0.6)) return random.pick({16, 32, 64, 128, 192, 256}) + random.integer(-1, 1);
  return random.integer(41, 330);
}

int64_t random_dim(Random& random) {
  if (random.chance(0.7)) return random.pick({32, 64, 64, 96, 128, 128, 256});
  return random.chance(0.5) ? 8 * random.integer(1, 32) : random.integer(1, 256);
}

Storage random_storage(Random& random) {
  return random.pick({Storage::kPacked, Storage::kPacked, Storage::kPackedWithLengths, Storage::kPadded});
}

Term random_term(Random& random, double probability, std::initializer_list<Fill> fills,
                 std::initializer_list<const char*> axes) {
  if (!random.chance(probability)) return {};
  return {random.pick(fills), random.pick(axes), random.chance(0.4), static_cast<Placement>(random.integer(0, 3))};
}

void choose_shapes(Case& c, Random& random) {
  const int64_t batch = random.integer(1, 6);
  const bool has_own_keys = random.chance(0.5);
  for (int64_t b = 0; b < batch; ++b) {
    c.queries.push_back(random_length(random));
    if (has_own_keys) c.keys.push_back(random_length(random));
  }
  c.dtype = random.pick({kFloat16, kFloat16, kBFloat16, kBFloat16, kFloat32});
  c.kv_heads = random.pick({1, 1, 2, 3});
  c.heads = c.kv_heads * (c.kv_heads == 1 ? random.pick({1, 2, 3, 4}) : random.pick({1, 1, 2}));
  c.dim = random_dim(random);
  if (random.chance(0.2)) c.value_dim = random_dim(random);
  // From a stream of its own, so that the other seeds keep their cases.
  if (Random wide(~c.seed); wide.chance(0.06)) {
    c.dim = wide.chance(0.7) ? wide.pick({320, 512, 576}) : wide.integer(257, 576);
    if (c.value_dim == 0 && wide.chance(0.5)) c.value_dim = wide.pick({200, 512, 576});
  }
}

void choose_layout(Case& c, Random& random) {
  c.q_storage = random_storage(random);
  c.kv_storage = random.chance(0.75) ? c.q_storage : random_storage(random);
  if (random.chance(0.6)) c.memory = static_cast<Memory>(random.integer(1, 7));
  c.index_dtype = random.pick({kInt32, kInt64});
  if (random.chance(0.25)) c.first_offset = random.integer(1, 70);
  if (random.chance(0.35)) c.spare_rows = random.integer(1, 70);
  c.padding = random.pick({kNaN, kNaN, kInfinity, -kInfinity});
}

void choose_options(Case& c, Random& random) {
  if (random.chance(0.25)) c.scale = random.pick({-1, 1}) * static_cast<double>(random.integer(1, 30)) / 100;
  if (random.chance(0.2)) c.softcap = random.pick({0.5, 2.0, 30.0});
  if (random.chance(0.25)) c.left_span = 1 + random_length(random);
  if (random.chance(0.2)) c.right_span = 1 + random_length(random);
  c.causal = random.chance(0.35);
  c.top_left = random.chance(0.3);
  c.bias =
      random_term(random, 0.3, {Fill::kNormal, Fill::kMinusInfinity, Fill::kMinus10000, Fill::kLowest, Fill::kBool},
                  {"bhqk", "b1qk", "1hqk", "b11k", "bh1k", "bhq1", "hqk", "qk", "k"});
  c.block_bias = random_term(random, 0.15, {Fill::kNormal, Fill::kMinusInfinity, Fill::kBool}, {"he", "1e", "e"});
  c.relative_bias = random_term(random, 0.15, {Fill::kNormal}, {"he", "1e", "e"});
  c.radius = random.pick({0, 3, 32, 128, 500});
  c.alibi = random_term(random, 0.15, {Fill::kNormal}, {"bh", "h"});
  c.sinks = random_term(random, 0.2, {Fill::kNormal}, {"h"});
  c.lse = random.chance(0.7);
  c.batch_invariant = random.chance(0.2);
  c.allow_tf32 = random.chance(0.2);
  if (random.chance(0.15)) c.q_deviation = 6;
  if (random.chance(0.2))
    c.dropout = {random.pick({0.1, 0.5}), random.chance(0.3), random.chance(0.1), random.chance(0.3)};
  c.bias.is_banded = c.bias && c.bias.fill != Fill::kNormal && random.chance(0.4);
}

}  // namespace

std::vector<Case> banded_cases() {
  std::vector<Case> cases;
  for (const char* axes : {"b11k", "b1qk"}) {
    for (const Fill fill : {Fill::kBool, Fill::kMinusInfinity}) {
      for (const int64_t dim : {64, 128, 256}) {
        const uint64_t seed = cases.size();
        cases.push_back({.queries = {200, 70, 130, 40, 65},
                         .keys = {390, 260, 130, 400, 20},
                         .dtype = seed % 4 < 2 ? kFloat16 : kBFloat16,
                         .kv_heads = 1,
                         .dim = dim,
                         .causal = seed % 5 == 0,
                         .bias = {fill, axes, seed % 2 == 1, Placement::kAligned, true},
                         .seed = seed});
      }
    }
  }
  cases.push_back({.queries = Sizes(4, 270),
                   .heads = 1,
                   .q_storage = Storage::kUndivided,
                   .bias = {Fill::kBool, "b1qk", false, Placement::kTight, true},
                   .dropout = {.rate = 0.1}});
  return cases;
}

std::vector<Case> spare_offsets_cases() {
  std::vector<Case> cases;
  for (const int64_t dim : {32, 64, 128}) {
    Case c{
        .queries = {7, 0, 150, 40, 0, 0, 64, 1}, .heads = 3, .dim = dim, .spare_rows = dim - 32, .causal = dim == 64};
    c.queries.resize(300);
    cases.push_back(c);
  }
  // More empty sequences than there are warps come before the last that has rows.
  Case c{.queries = Sizes(9000, 0), .heads = 2, .dim = 32};
  c.queries[3] = 70;
  c.queries[8000] = 20;
  cases.push_back(c);
  return cases;
}

Case random_case(uint64_t seed) {
  Random random(seed);
  Case c{.seed = seed};
  choose_shapes(c, random);
  choose_layout(c, random);
  choose_options(c, random);
  return c;
}

}  // namespace attention_tests
