// What every operation promises, where HSTU has ways of its own to break it.
#include <algorithm>

#include "hstu/check.hpp"
#include "support/graph.hpp"

using namespace hstu_tests;

namespace {

Case with_everything(int32_t dtype) {
  return {.lengths = {70, 135, 0, 40},
          .dtype = dtype,
          .dim = 64,
          .value_dim = 64,
          .contexts = {3, 0, 0, 10},
          .targets = {9, 70, 0, 1},
          .group_size = 2,
          .window = 50,
          .positions = Table::kVector,
          .times = Table::kEachHead,
          .deterministic = true,
          .spare_rows = 2};
}

void check_fault(const Inputs& in, const std::string& message) {
  for (const Backend& backend : backends()) {
    CAPTURE(backend.name);
    const Call call(backend, in);
    CHECK(fails_with(call.run(kForward), SERRATE_ERROR_FAULT, "fault in hstu_attention: " + message));
    CHECK(fails_with(call.run(kBackward), SERRATE_ERROR_FAULT, "fault in hstu_attention_backward: " + message));
    for (int which = 0; which < kResults; ++which) call.read(which);  // Checks the guards.
  }
}

}  // namespace

TEST_SUITE("hstu/promises") {
  TEST_CASE("empty batches and sequences give zeros") {
    for (const Sizes& lengths : {Sizes{}, Sizes{0, 0}}) {
      for (const int64_t spare : {0, 5}) {
        check_variants({.lengths = lengths,
                        .context_count = 2,
                        .positions = Table::kVector,
                        .times = Table::kVector,
                        .spare_rows = spare});
      }
    }
    check_variants({.lengths = {9, 4}, .queries = {0, 0}, .times = Table::kVector, .has_query_times = true});
  }

  TEST_CASE("NaN and Inf stay in their sequence") {
    for (const int32_t dtype : kFloatTypes) {
      const Inputs clean(with_everything(dtype));
      const int64_t first = clean.q_offsets[1], end = clean.q_offsets[2];
      Inputs spoiled = clean;
      for (Array* rows : {&spoiled.q, &spoiled.k, &spoiled.v, &spoiled.grad_out}) {
        const int64_t width = rows->size() / rows->shape[0];
        for (int64_t i = first * width; i < end * width; ++i) (*rows)[i] = i % 3 == 0 ? kInfinity : kNaN;
      }
      for (const Backend& backend : backends()) {
        INFO(backend.name, ": ", describe(clean.c));
        const Call wanted(backend, clean), found(backend, spoiled);
        for (const Pass pass : {kForward, kBackward}) {
          must(wanted.run(pass));
          must(found.run(pass));
        }
        for (const Result which : {kOut, kGradQ, kGradK, kGradV}) {
          const Array a = found.read(which), b = wanted.read(which);
          CHECK(same_bits(rows_of(a, 0, first), rows_of(b, 0, first)));
          CHECK(same_bits(rows_of(a, end, a.shape[0]), rows_of(b, end, b.shape[0])));
        }
      }
    }
  }

  TEST_CASE("a deterministic call gives the same bits, in the tables' gradients too") {
    for (const int32_t dtype : kFloatTypes) {
      Case c = with_everything(dtype);
      c.lengths[1] = 900;
      const Inputs in(c);
      for (const Backend& backend : backends()) {
        INFO(backend.name, ": ", describe(c));
        const Call first(backend, in), second(backend, in);
        for (const Pass pass : {kForward, kBackward}) {
          must(first.run(pass));
          must(second.run(pass));
        }
        for (int which = 0; which < kResults; ++which) CHECK(same_bits(second.read(which), first.read(which)));
      }
    }
  }

  TEST_CASE("bad counts and offsets are faults") {
    const auto changed = [](const std::function<void(Inputs&)>& change) {
      Inputs in({.lengths = {6, 0, 9}, .queries = {6, 0, 4}, .dtype = kBFloat16, .dim = 64, .index_dtype = kInt64});
      change(in);
      return in;
    };
    check_fault(changed([](Inputs& in) { in.c.contexts = {0, 0, -1}; }), "contexts is -1 for sequence 2");
    check_fault(changed([](Inputs& in) { in.c.contexts = {0, 1, 0}; }), "contexts is 1 for sequence 1");
    check_fault(changed([](Inputs& in) { in.c.context_count = 7; }), "contexts is 7 for sequence 0");
    check_fault(changed([](Inputs& in) { in.c.targets = {-2, 0, 0}; }), "targets is -2 for sequence 0");
    check_fault(changed([](Inputs& in) { in.c.targets = {0, 0, int64_t{1} << 32}; }), "targets is 4294967296 for");
    check_fault(changed([](Inputs& in) { in.c.context_count = 4, in.c.target_count = 3; }), "targets is 3 for");
    check_fault(changed([](Inputs& in) { in.kv_offsets = {0, 5, 5, 15}; }), "sequence 0 has 6 queries and fewer keys");
    check_fault(changed([](Inputs& in) { in.kv_offsets[3] = 16; }), "kv_offsets[3] is 16");
    check_fault(changed([](Inputs& in) { in.q_offsets[0] = -1; }), "q_offsets[0] is -1");
  }

  TEST_CASE("bad arguments are refused by name") {
    using Args = serrate_hstu_attention_args;
    const std::pair<const char*, std::function<void(Args&)>> changes[] = {
        {"scale is 0 or absent; it has no default", [](Args& a) { a.scale = 0; }},
        {"scale is nan", [](Args& a) { a.scale = kNaN; }},
        {"alpha is inf", [](Args& a) { a.alpha = kInfinity; }},
        {"window is -1", [](Args& a) { a.window = -1; }},
        {"target_group_size is -2", [](Args& a) { a.target_group_size = -2; }},
        {"full_attention_rows is -3", [](Args& a) { a.full_attention_rows = -3; }},
        {"target_count is -1", [](Args& a) { a.target_count = -1; }},
        {"contexts and context_count are both given", [](Args& a) { a.context_count = 1; }},
        {"targets has shape [3]", [](Args& a) { --a.targets.shape[0]; }},
        {"position_bias has 80 entries", [](Args& a) { --a.position_bias.shape[0]; }},
        {"time_bias has no buckets", [](Args& a) { a.time_bias.shape[1] = 0; }},
        {"time_bias is given without timestamps", [](Args& a) { a.timestamps = {}; }},
        {"timestamps is given without time_bias", [](Args& a) { a.time_bias = {}; }},
        {"timestamps has shape", [](Args& a) { --a.timestamps.shape[0]; }},
        {"timestamps is float32", [](Args& a) { a.timestamps.dtype = kFloat32; }},
        {"k is float8", [](Args& a) { a.k.dtype = a.v.dtype = SERRATE_DTYPE_FLOAT8_E4M3; }},
        {"[tokens, heads, dim]", [](Args& a) {
           a.q = shape_only(kFloat16, {4, 70, 2, 64});
         }}};
    const Inputs in(with_everything(kFloat16));
    for (const Backend& backend : backends()) {
      CAPTURE(backend.name);
      for (const auto& [message, change] : changes) {
        Call call(backend, in);
        change(call.forward);
        CHECK(fails_with(call.run(kForward), SERRATE_ERROR_INVALID_ARGUMENT, message));
      }
      Call call(backend, in);
      call.backward.position_bias = {};
      CHECK(fails_with(call.run(kBackward), SERRATE_ERROR_INVALID_ARGUMENT, "is given without position_bias"));
    }
  }

  TEST_CASE("the workspace grows no faster than the tokens") {
    const Inputs in(with_everything(kBFloat16));
    for (const Backend& backend : backends()) {
      for (const Pass pass : {kForward, kBackward}) {
        const auto bytes_for = [&](int64_t tokens) {
          Call call(backend, in);
          auto& f = call.forward;
          auto& b = call.backward;
          f.q = f.k = f.v = f.out = shape_only(kBFloat16, {tokens, 2, 64});
          b.q = b.k = b.v = b.grad_out = b.grad_q = b.grad_k = b.grad_v = f.q;
          f.timestamps = b.timestamps = shape_only(kInt64, {tokens});
          int64_t bytes = 0;
          must(call.invocation(pass).workspace_size(backend, &bytes));
          return bytes;
        };
        INFO(backend.name, ", pass ", pass);
        CHECK(bytes_for(1 << 22) <= 17 * bytes_for(1 << 18));
      }
    }
  }

  TEST_CASE("a captured graph serves other lengths and counts" * needs_gpu()) {
    const Inputs captured(with_everything(kBFloat16));
    Case other = captured.c;
    other.lengths = {1, 4, 230, 10};
    other.contexts = {0, 4, 66, 1};
    other.targets = {1, 0, 100, 2};
    const Inputs in(other);
    const Reference reference(in);
    for (const Backend& backend : gpu_backends()) {
      for (const Pass pass : {kForward, kBackward}) {
        INFO(backend.name, ", pass ", pass);
        const Call call(backend, captured);
        const Invocation invocation = call.invocation(pass);
        int64_t bytes = 0;
        must(invocation.workspace_size(backend, &bytes));
        const std::shared_ptr<char> workspace = allocate(backend, bytes);
        const Graph graph(backend, [&] { must(invocation.enqueue(backend, workspace.get(), bytes)); });
        call.load(in);
        must(graph.replay());
        CHECK(matches(call, pass, reference));
      }
    }
  }
}
