#include "attention/check.hpp"

using namespace attention_tests;

namespace {

const Sizes kTileEdges = {0, 1, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 191, 192, 193, 255, 256, 257};

}  // namespace

TEST_SUITE("attention/shapes") {
  TEST_CASE("lengths around every tile edge, at each tuned head size") {
    for (const int32_t dtype : kFloatTypes) {
      for (const int64_t dim : kTunedDims) {
        for (const bool causal : {false, true}) {
          check({.queries = kTileEdges, .dtype = dtype, .heads = 1, .dim = dim, .causal = causal});
        }
      }
    }
  }

  TEST_CASE("narrow heads over thousands of keys, beside short and empty sequences" * needs_gpu()) {
    for (const int64_t dim : {24, 32, 64}) {
      for (const int32_t dtype : {kFloat16, kBFloat16}) {
        check({.queries = {2193, 70, 0, 5, 400},
               .keys = {2197, 129, 3, 7, 8100},
               .dtype = dtype,
               .heads = 1,
               .dim = dim});
      }
    }
  }

  TEST_CASE("query and key lengths that differ") {
    Case c{.heads = 1};
    for (const int64_t queries : {0, 1, 16, 17, 64, 65, 129, 200}) {
      for (const int64_t keys : {0, 1, 15, 33, 64, 65, 128, 257}) {
        c.queries.push_back(queries);
        c.keys.push_back(keys);
      }
    }
    check_variants(c);
    c.causal = true;
    check_variants(c);
    c.top_left = true;
    check_variants(c);
  }

  TEST_CASE("every head size from 1 to 256") {
    for (int64_t dim = 1; dim <= 256; ++dim) {
      check({.queries = {3, 18}, .keys = {70, 9}, .dtype = kFloatTypes[dim % 3], .dim = dim});
    }
  }

  TEST_CASE("head sizes between the tuned ones, over several tiles") {
    for (const int64_t dim : {1, 7, 8, 16, 24, 40, 72, 80, 100, 112, 129, 160, 192, 248, 255}) {
      for (const int32_t dtype : {dim % 16 == 0 ? kBFloat16 : kFloat16, kFloat32}) {
        check({.queries = {150, 9, 40}, .dtype = dtype, .dim = dim, .causal = dim % 3 == 0});
      }
    }
  }

  TEST_CASE("a value head size of its own") {
    const std::pair<int64_t, int64_t> pairs[] = {{192, 128}, {64, 128}, {128, 64}, {32, 256}, {256, 32},
                                                 {96, 64},   {64, 1},   {1, 256},  {128, 33}, {17, 96}};
    for (const auto& pair : pairs) {
      for (const int32_t dtype : kFloatTypes) {
        check({.queries = {140, 5, 33}, .dtype = dtype, .dim = pair.first, .value_dim = pair.second});
      }
    }
  }

  TEST_CASE("short sequences whose heads several warps share" * needs_gpu()) {
    const std::pair<int64_t, int64_t> pairs[] = {{136, 136}, {136, 256}, {256, 136}, {200, 72},
                                                 {8, 248},   {192, 200}, {256, 8},   {256, 256}};
    for (const auto& [dim, value_dim] : pairs) {
      const Case c{.queries = {1, 15, 0, 17, 32, 33, 9, 20},
                   .keys = {32, 16, 4, 17, 31, 8, 0, 3},
                   .dtype = dim > value_dim ? kBFloat16 : kFloat16,
                   .kv_heads = 1,
                   .dim = dim,
                   .value_dim = value_dim,
                   .q_storage = dim == value_dim ? Storage::kPadded : Storage::kPackedWithLengths,
                   .memory = Memory::kAlignedGaps};
      std::vector<Case> cases(4, c);
      cases[1].causal = true;
      cases[1].softcap = 4;
      cases[2].left_span = 7;
      cases[2].alibi = cases[2].sinks = {Fill::kNormal, "h"};
      cases[3].bias = {Fill::kMinusInfinity, "1hqk"};
      cases[3].dropout.rate = 0.2;
      for (const Case& each : cases) check(each);
    }
  }

  TEST_CASE("grouped and multi-query heads") {
    const std::pair<int64_t, int64_t> pairs[] = {{3, 3}, {4, 2}, {6, 2}, {8, 1}, {7, 1}, {15, 3}};
    for (const auto& pair : pairs) {
      check_variants({.queries = {1, 70, 9, 2},
                      .keys = {150, 70, 9, 30},
                      .heads = pair.first,
                      .kv_heads = pair.second,
                      .causal = pair.second != 2,
                      .alibi = {Fill::kNormal, "h"},
                      .sinks = {Fill::kNormal, "h"}});
    }
    check({.queries = {1, 3}, .keys = {140, 20}, .heads = 160, .kv_heads = 1, .causal = true});
    check({.queries = {2, 1}, .heads = 300, .dim = 32});
  }

  TEST_CASE("empty batches and empty sides") {
    for (const Storage storage : {Storage::kPacked, Storage::kPadded}) {
      for (const int64_t spare_rows : {0, 70}) {
        check({.q_storage = storage, .spare_rows = spare_rows});
        check({.queries = {0, 0, 0}, .q_storage = storage, .spare_rows = spare_rows});
        check({.queries = {0, 0}, .keys = {3, 200}, .q_storage = storage, .spare_rows = spare_rows});
        check_variants({.queries = {3, 200}, .keys = {0, 0}, .q_storage = storage, .spare_rows = spare_rows});
      }
    }
  }

  TEST_CASE("an empty tensor may have a null address") {
    const Inputs inputs({.queries = {3, 200}, .keys = {0, 0}});
    const Reference reference(inputs);
    for (const Backend& backend : backends()) {
      Call call(backend, inputs);
      call.args.k.address = call.args.v.address = 0;
      check(call, inputs, reference);
    }
  }
}
