// Attention over a cache, with few queries or many.
#include <algorithm>
#include <cmath>

#include "cuda/attention/decode/split_kv.hpp"
#include "serving/cache.hpp"

using namespace serving_tests;

namespace {

// Prefill, a chunk of prefill, decoding, a few drafted tokens, and sequences without queries or keys.
Case mixed(Case c) {
  c.queries = {70, 1, 0, 40, 3, 1, 1};
  c.keys = {70, 333, 20, 200, 150, 0, 17};
  c.causal = true;
  return c;
}

Case decoding(Case c) {
  c.queries = {1, 2, 1};
  c.keys = {500, 31, 130};
  return c;
}

Result result_of(const Call& call) {
  REQUIRE(succeeds(call.run()));
  return call.result();
}

int64_t workspace_bytes(const Backend& backend, const serrate_attention_args& args) {
  int64_t bytes = -1;
  must(serrate_attention_workspace_size(backend.context, &args, &bytes));
  return bytes;
}

}  // namespace

TEST_SUITE("serving/reading") {
  TEST_CASE("prefill, chunks and decoding mix in one call, with any page size") {
    for (const int64_t page_size : {0, 1, 5, 16, 48, 256}) {
      check_cached(mixed({.dtype = kBFloat16, .heads = 4, .kv_heads = 2, .dim = 128}), {page_size});
      check_cached(mixed({.index_dtype = kInt64}), {page_size});
    }
    check_cached(mixed({.dtype = kFloat32, .dim = 20}), {7});
  }

  TEST_CASE("each tuned head size reads pages, and FP8") {
    for (const int64_t dim : kTunedDims) {
      check_cached(mixed({.kv_heads = 1, .dim = dim}), {16});
      check_cached(mixed({.dtype = kBFloat16, .heads = 1, .dim = dim, .softcap = 5}), {32});
      check_cached(mixed({.dim = dim}), {0, true});
      check_cached(mixed({.dtype = kBFloat16, .dim = dim}), {16, true});
    }
    check_cached(mixed({.dtype = kFloat32}), {16, true});
  }

  TEST_CASE("odd sizes and layouts") {
    for (const bool float8 : {false, true}) {
      check_cached(mixed({.dim = 7, .value_dim = 33, .memory = Memory::kOddGaps}), {16, float8});
      check_cached(mixed({.dim = 80, .value_dim = 48, .memory = Memory::kHeadsFirst}), {16, float8});
      check_cached(mixed({.dim = 72, .memory = Memory::kAlignedGaps}), {16, float8});
      check_cached(mixed({.q_storage = Storage::kPadded, .memory = Memory::kMisaligned}), {16, float8});
    }
  }

  TEST_CASE("few queries, in groups of any size") {
    for (const int64_t group : {1, 3, 4, 7, 12, 17}) {
      check(decoding({.heads = 2 * group, .kv_heads = 2}));
      check_cached(decoding({.dtype = kBFloat16, .heads = group, .kv_heads = 1, .q_storage = Storage::kPadded}),
                   {16, true});
    }
    check({.queries = {16, 17, 9}, .keys = {300, 300, 5}, .causal = true});
    check({.queries = {1}, .keys = {9000}, .heads = 1, .dim = 160});
    check_cached({.queries = Sizes(1100, 1), .keys = Random(1).lengths(1100, 0, 9), .heads = 1, .dim = 16}, {4});
    check_cached({.queries = {1, 1}, .keys = {3, 40}, .heads = 1100, .dim = 8}, {16});
  }

  TEST_CASE("split keys take every option") {
    for (const Format format : {Format{}, Format{16, true}}) {
      check_cached(decoding({.softcap = 3, .left_span = 200, .alibi = {Fill::kNormal, "bh"}}), format);
      check_cached(decoding({.scale = -0.2, .sinks = {Fill::kNormal, "h"}, .lse = false}), format);
      check_cached(decoding({.right_span = 100, .top_left = true, .relative_bias = {Fill::kNormal, "he"}}), format);
      check_cached(decoding({.dtype = kBFloat16, .block_bias = {Fill::kMinusInfinity, "he"}}), format);
      check_cached(decoding({.dtype = kBFloat16, .heads = 8, .bias = {Fill::kLowest, "bhqk", true}}), format);
      check_cached(decoding({.q_deviation = 6, .spoiled = {1}}), format);
    }
  }

  TEST_CASE("bfloat16 queries beyond float16's range meet an FP8 cache") {
    check_cached(decoding({.dtype = kBFloat16, .scale = 0x1p-33, .q_deviation = 0x1p30}), {16, true});
    check_cached(decoding({.dtype = kBFloat16, .scale = 0x1p37, .q_deviation = 0x1p-40}), {16, true});
  }

  TEST_CASE("a NaN in an FP8 cache reaches its own sequence") {
    const Inputs inputs = cached_inputs({.queries = {1, 40}, .keys = {100, 100}, .heads = 1}, {16, true});
    for (const Backend& backend : backends()) {
      CAPTURE(backend.name);
      const CachedCall call(backend, inputs, {16, true});
      Array values = call.v_cache.read();
      for (const int64_t sequence : {0, 1}) values[call.places.row(sequence, 50) * 64 + 5] = kNaN;
      call.v_cache.write(values);
      const Array out = result_of(call).out;
      for (int64_t i = 0; i < out.size(); ++i) REQUIRE(std::isnan(out[i]) == (i % 64 == 5));
    }
  }

  TEST_CASE("random cases") {
    const int64_t first = setting("SERRATE_TEST_SEED", 1);
    for (int64_t seed = first; seed < first + setting("SERRATE_TEST_CASES", 40); ++seed) {
      check_random_cached(seed);
    }
  }

  TEST_CASE("pages that no query sees may be given up") {
    const Inputs inputs({.queries = {1, 70}, .keys = {300, 300}, .left_span = 60, .causal = true});
    const Reference reference(inputs);
    for (const Backend& backend : backends()) {
      CachedCall call(backend, inputs, {16});
      for (int64_t column = 0; column < 15; ++column) call.places.page(0, column) = -1;
      for (int64_t column = 0; column < 10; ++column) call.places.page(1, column) = 1 << 30;
      call.page_table.write(call.places.table);
      check(call, inputs, reference);
    }
  }

  TEST_CASE("a bad page or length is a fault") {
    for (const int32_t dtype : {kFloat16, kFloat32}) {
      const Inputs inputs(mixed({.dtype = dtype, .index_dtype = kInt64}));
      for (const Backend& backend : backends()) {
        CAPTURE(backend.name);
        const CachedCall call(backend, inputs, {16});
        for (const int64_t page : {int64_t{-1}, call.places.entries, int64_t{1} << 32}) {
          for (const int64_t sequence : {1, 3}) {
            Places places = call.places;
            places.page(sequence, 12) = static_cast<double>(page);
            call.page_table.write(places.table);
            CHECK(fails_with(call.run(), SERRATE_ERROR_FAULT, text("page_table[%ld] holds %ld;", sequence, page)));
          }
        }
        call.page_table.write(call.places.table);
        call.cache_lengths.write(vector_of(kInt64, {70, 353, 20, 200, 150, 0, 17}));
        CHECK(fails_with(call.run(), SERRATE_ERROR_FAULT, "kv_lengths[1] is 353;"));
        CHECK(call.out.guards_intact());
      }
    }
  }

  TEST_CASE("bad arguments are refused by name") {
    const Inputs inputs(decoding({}));
    for (const Backend& backend : backends()) {
      const CachedCall call(backend, inputs, {16, true});
      const auto refuses = [&](const char* message, const auto& change) {
        Call changed = call;
        change(changed.args);
        CHECK(fails_with(changed.run(), SERRATE_ERROR_INVALID_ARGUMENT, message));
      };
      refuses("page_table is given without kv_lengths", [](auto& args) { args.kv_lengths = {}; });
      refuses("page_table and kv_offsets", [](auto& args) { args.kv_offsets = args.q_offsets; });
      refuses("page_table has shape [2, 33]", [](auto& args) { args.page_table.shape[0] = 2; });
      refuses("page_table is float32", [](auto& args) { args.page_table.dtype = kFloat32; });
      refuses("page size of 0", [](auto& args) { args.k.shape[1] = args.v.shape[1] = 0; });
      refuses("v is float16", [](auto& args) { args.v.dtype = kFloat16; });
      refuses("only FP8 has scales", [](auto& args) { args.k.dtype = args.v.dtype = kFloat16; });
      Call dropping = call;
      dropping.args.dropout_rate = 0.5;
      CHECK(fails_with(dropping.run(), SERRATE_ERROR_UNSUPPORTED, "a paged or FP8 cache takes none"));
      refuses("k_scale has 3 entries", [](auto& args) { args.k_scale.shape[0] = 3; });
    }
  }

  TEST_CASE("stale KV chunks in the workspace are not merged") {
    const Case shapes{.queries = {1, 1}, .keys = {8000, 8000}, .heads = 2, .kv_heads = 1, .dim = 32};
    const Inputs inputs(shapes);
    for (const Backend& backend : backends()) {
      CAPTURE(backend.name);
      CachedCall call(backend, inputs, {});
      const int64_t bytes = workspace_bytes(backend, call.args);
      const DeviceTensor shared = workspace_of(backend, bytes);
      for (const int64_t second_length : {8000, 5}) {
        call.cache_lengths.write(vector_of(kInt32, {8000, second_length}));
        call.args.left_span = second_length == 5 ? 65 : 0;
        const Result clean = result_of(call);
        call.out.poison();
        call.lse.poison();
        must(serrate_attention(backend.context, &call.args, shared.data(), bytes, backend.stream));
        must(finish(backend));
        CHECK(same_bits(call.out.read(), clean.out));
        CHECK(same_bits(call.lse.read(), clean.lse));
        CHECK(std::ranges::none_of(clean.out.values, [](double value) { return std::isnan(value); }));
      }
    }
  }

  TEST_CASE("batch_invariant holds over a cache") {
    for (const Format format : {Format{}, Format{16}, Format{16, true}}) {
      Case c{.queries = {1}, .keys = {700}, .dtype = kBFloat16, .batch_invariant = true, .identities = {7}};
      const Inputs alone = cached_inputs(c, format);
      c.queries = {2, 40, 1};
      c.keys = {300, 90, 700};
      c.identities = {0, 1, 7};
      const Inputs batch = cached_inputs(c, format);
      for (const Backend& backend : backends()) {
        CAPTURE(backend.name);
        CHECK(same_bits(sequence_result(result_of(CachedCall(backend, batch, format)), batch, 2),
                        sequence_result(result_of(CachedCall(backend, alone, format)), alone, 0)));
      }
    }
  }

  TEST_CASE("the workspace does not grow with the keys") {
    for (const Backend& backend : backends()) {
      const auto bytes_for = [&](int64_t capacity) {
        serrate_attention_args args{};
        args.struct_size = sizeof args;
        args.q = args.out = shape_only(kBFloat16, {4, 1, 32, 128});
        args.k = args.v = shape_only(kBFloat16, {4, capacity, 8, 128});
        args.kv_lengths = shape_only(kInt32, {4});
        return workspace_bytes(backend, args);
      };
      CHECK(bytes_for(1 << 28) == bytes_for(1 << 16));
    }
  }

  TEST_CASE("the teams fill the blocks that a card's shared memory holds, and no more") {
    serrate::AttentionProblem problem;
    problem.dtype = serrate::DType::kBFloat16;
    problem.heads = problem.kv_heads = 4;
    problem.head_dim = problem.value_dim = 128;
    problem.batch = problem.query_side.rows = 1;
    problem.key_side.rows = 1 << 20;
    serrate::Context context;
    context.device.processors = 100;
    for (const auto& [kibibytes, teams] : {std::pair{100, 100}, {164, 100}, {228, 200}}) {
      context.shared_bytes_per_processor = kibibytes * 1024;
      CHECK(serrate::cuda::choose_split(context, problem).teams == teams);
    }
  }

  TEST_CASE("the teams' KV chunks cover each visible key once") {
    Random random(3);
    for (int round = 0; round < 300; ++round) {
      serrate::AttentionProblem problem;
      problem.window_left = random.pick({serrate::kNoWindow, 0, 100});
      const serrate::cuda::KeySplit split{.most_queries = 4, .teams = random.pick({1, 7, 132}), .step_keys = 16};
      const auto queries = static_cast<int32_t>(random.integer(1, 4));
      const serrate::Sequence sequence{0, 0, queries, queries, static_cast<int32_t>(random.integer(0, 3000))};
      const int64_t begin = random.integer(0, 500), end = begin + split.cost(problem, sequence);
      const int64_t total = end + random.integer(0, 500), share = split.share(total);
      REQUIRE(share * split.teams >= total);
      int32_t next_key = std::max(sequence.keys - queries - problem.window_left, 0);
      for (int64_t at = begin; at < end; at = (at / share + 1) * share) {
        const int64_t stop = std::min((at / share + 1) * share, end);
        const serrate::cuda::KvChunk kv_chunk =
            split.kv_chunk(problem, sequence, static_cast<int32_t>(at - begin), static_cast<int32_t>(stop - begin));
        REQUIRE(kv_chunk.keys.begin == next_key);
        REQUIRE(kv_chunk.has_start == (at == begin));
        REQUIRE(kv_chunk.has_end == (stop == end));
        next_key = kv_chunk.keys.end;
      }
      REQUIRE(next_key == sequence.keys);
    }
  }
}
