// Caches of heads of more than 256, and latent attention, whose values are its keys' first columns.
#include "serving/cache.hpp"

using namespace serving_tests;

namespace {

Case latent(Case c) {
  if (c.queries.empty()) {
    c.queries = {1, 1, 0, 1, 1};
    c.keys = {700, 31, 5, 0, 130};
  }
  if (c.kv_heads == 0) c.kv_heads = 1;
  c.dim = 576;
  c.value_dim = 512;
  return c;
}

}  // namespace

TEST_SUITE("serving/wide") {
  TEST_CASE("wide heads prefill and decode over each kind of cache") {
    for (const Format format : {Format{}, Format{16}, Format{5}, Format{16, true}, Format{0, true, true}}) {
      for (const int32_t dtype : {kFloat16, kBFloat16, kFloat32}) {
        check_cached({.queries = {40, 1, 2, 1},
                      .keys = {90, 333, 150, 0},
                      .dtype = dtype,
                      .heads = 4,
                      .kv_heads = 1,
                      .dim = dtype == kFloat16 ? 576 : 512,
                      .causal = true},
                     format);
      }
    }
    check({.queries = {1, 2}, .keys = {900, 300}, .dim = 264, .value_dim = 400, .softcap = 4, .left_span = 500});
  }

  TEST_CASE("latent attention decodes with up to 128 heads on one key head") {
    for (const int64_t heads : {3, 16, 20, 48, 64, 128}) {
      check_cached(latent({.dtype = heads % 32 == 0 ? kBFloat16 : kFloat16, .heads = heads}),
                   {.page_size = 64, .latent = true});
    }
    for (const int64_t page_size : {0, 1, 16})
      check_cached(latent({.dtype = kBFloat16, .heads = 32, .kv_heads = 2}), {.page_size = page_size, .latent = true});
    check_cached(latent({.heads = 16}), {.page_size = 16, .float8 = true, .latent = true});
    check_cached(latent({.heads = 16}), {.page_size = 16});
  }

  TEST_CASE("latent attention mixes prefill with drafted tokens, and takes options") {
    const Format format{.page_size = 32, .latent = true};
    check_cached(latent({.queries = {4, 9, 2, 3},
                         .keys = {300, 70, 1, 97},
                         .heads = 16,
                         .q_storage = Storage::kPadded,
                         .causal = true,
                         .sinks = {Fill::kNormal, "h"}}),
                 format);
    check_cached(latent({.queries = {2, 1}, .keys = {300, 70}, .heads = 16, .right_span = 40, .top_left = true}),
                 format);
    check_cached(latent({.heads = 16, .left_span = 100, .alibi = {Fill::kNormal, "h"}}), format);
    check_cached(latent({.heads = 16, .q_deviation = 6, .spoiled = {1}}), format);
    // Some team's share then ends with a sequence's first step, which has no keys.
    for (int64_t keys = 30; keys < 200; keys += 32)
      check_cached(latent({.queries = {1, 1, 1}, .keys = {keys, 70, 64}, .heads = 16}), format);
  }

  TEST_CASE("a bad page of a latent cache is a fault") {
    const Format format{.page_size = 16, .latent = true};
    const Inputs inputs = cached_inputs(latent({.queries = {1, 1}, .keys = {40, 90}, .heads = 16}), format);
    for (const Backend& backend : backends()) {
      CAPTURE(backend.name);
      CachedCall call(backend, inputs, format);
      call.places.page(1, 4) = 99;
      call.page_table.write(call.places.table);
      CHECK(fails_with(call.run(), SERRATE_ERROR_FAULT, "page_table[1] holds 99;"));
    }
  }
}
