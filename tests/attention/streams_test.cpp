#include <thread>

#include "attention/check.hpp"
#include "serrate/memory.h"
#include "support/graph.hpp"

using namespace attention_tests;

namespace {

// A call with a workspace of its own, which can be enqueued without allocating or waiting.
struct Prepared : Call {
  Prepared(const Backend& on, const Inputs& inputs) : Call(on, inputs) {
    must(serrate_attention_workspace_size(on.context, &args, &bytes));
    workspace = workspace_of(on, bytes);
  }

  void enqueue() const { must(serrate_attention(backend.context, &args, workspace.data(), bytes, backend.stream)); }

  int64_t bytes = 0;
  DeviceTensor workspace;
};

void enqueue_copy(const Backend& backend, const DeviceTensor& to, const DeviceTensor& from) {
  const serrate_tensor& raw = from.raw();
  const int64_t bytes = product({raw.shape, raw.shape + raw.rank}) * dtype_bytes(raw.dtype);
  must(serrate_copy_on_device(backend.context, to.data(), from.data(), bytes, backend.stream));
}

// The graph is captured with the last lengths.
void check_replays(Case c, int64_t capacity, const std::vector<Sizes>& batches) {
  c.queries = batches.back();
  c.capacity = capacity;
  const Inputs captured(c);
  std::vector<Inputs> replayed;
  for (const Sizes& lengths : batches) {
    c.queries = lengths;
    ++c.seed;
    replayed.emplace_back(c);
  }
  const std::vector<Reference> references(replayed.begin(), replayed.end());
  for (const Backend& backend : gpu_backends()) {
    const Prepared call(backend, captured);
    const Graph graph(backend, [&] { call.enqueue(); });
    for (size_t i = 0; i < replayed.size(); ++i) {
      INFO(backend.name, ": replay ", i, ", ", describe(replayed[i].c));
      call.load(replayed[i]);
      must(graph.replay());
      const Result result = call.result();
      expect(matches(result, replayed[i], references[i]));
      must(call.run());
      expect(same_bits(result.out, call.out.read()));
    }
  }
}

void check_replays(Case c) {
  for (const bool batch_invariant : {false, true}) {
    c.batch_invariant = batch_invariant;
    check_replays(c, 300, {{290, 0, 10}, {3, 9, 20}, {0, 0, 0}, {100, 100, 100}});
  }
}

}  // namespace

TEST_SUITE("attention/streams") {
  TEST_CASE("a captured graph follows lengths that change" * needs_gpu()) {
    check_replays({});
    check_replays({.dtype = kBFloat16, .kv_heads = 1, .dim = 128, .causal = true});
    check_replays({.dtype = kFloat32, .dim = 20, .block_bias = {Fill::kNormal, "e"}});
    check_replays({.q_storage = Storage::kPadded, .bias = {Fill::kBool, "b1qk"}});
  }

  TEST_CASE("kernels chosen for a low mean length take any lengths" * needs_gpu()) {
    std::vector<Sizes> batches(4, Sizes(20, 0));
    batches[0][13] = 660;
    for (size_t b = 0; b < 20; b += 2) batches[1][b] = 65;
    batches[2][19] = 1;
    batches[3].assign(20, 33);
    for (const int64_t dim : {64, 128, 256}) check_replays({.heads = 1, .dim = dim, .causal = dim > 64}, 660, batches);
    check_replays({.heads = 1, .dim = 128, .alibi = {Fill::kNormal, "h"}}, 660, batches);
  }

  TEST_CASE("a captured graph reports a fault at each replay that has one" * needs_gpu()) {
    const Inputs inputs({.queries = {5, 140}});
    const Reference reference(inputs);
    for (const Backend& backend : gpu_backends()) {
      CAPTURE(backend.name);
      const Prepared call(backend, inputs);
      const Graph graph(backend, [&] { call.enqueue(); });
      for (int repeat = 0; repeat < 2; ++repeat) {
        call.q_offsets.write(vector_of(kInt32, {0, 5, 146}));
        CHECK(fails_with(graph.replay(), SERRATE_ERROR_FAULT, "q_offsets[2] is 146;"));
        call.load(inputs);
        CHECK(succeeds(graph.replay()));
        expect(matches(call.result(), inputs, reference));
      }
    }
  }

  TEST_CASE("all work runs in the order of the caller's stream, captured or not" * needs_gpu()) {
    const Inputs fresh({.queries = {250, 8, 42}, .seed = 2});
    const Reference reference(fresh);
    for (const Backend& backend : gpu_backends()) {
      for (const int mode : {0, 1, 2, 3}) {
        const bool captures = mode % 2 == 1;
        const Inputs stale({.queries = {100, 100, 100}, .batch_invariant = mode >= 2, .seed = 1});
        INFO(backend.name, ", captured: ", captures, ", ", describe(stale.c));
        const Prepared call(backend, stale);
        const Call staged(backend, fresh);
        const auto enqueue = [&] {
          enqueue_delay(backend, 50);
          for (const auto tensor : {&Call::q, &Call::k, &Call::v, &Call::q_offsets}) {
            enqueue_copy(backend, call.*tensor, staged.*tensor);
          }
          call.enqueue();
          enqueue_copy(backend, staged.out, call.out);
          enqueue_copy(backend, staged.lse, call.lse);
        };
        if (!captures) enqueue();
        must(captures ? Graph(backend, enqueue).replay() : finish(backend));
        expect(matches(staged.result(), fresh, reference));
      }
    }
  }

  TEST_CASE("the null stream works") {
    const Inputs inputs({.queries = {5, 140}});
    const Reference reference(inputs);
    for (Backend backend : backends()) {
      backend.stream = nullptr;
      check(Call(backend, inputs), inputs, reference);
    }
  }

  TEST_CASE("many threads share one context") {
    std::vector<Inputs> inputs;
    for (uint64_t seed = 1; seed <= 8; ++seed) inputs.emplace_back(random_case(seed));
    const std::vector<Reference> references(inputs.begin(), inputs.end());
    const auto work = [&](Backend backend, size_t i) {
      must(serrate_stream_create(backend.context, &backend.stream));
      const Call call(backend, inputs[i]);
      for (int repeat = 0; repeat < 4; ++repeat) {
        call.out.poison();
        check(call, inputs[i], references[i]);
      }
      must(serrate_stream_destroy(backend.context, backend.stream));
    };
    for (const Backend& backend : backends()) {
      std::vector<std::thread> threads;
      threads.reserve(inputs.size());
      for (size_t i = 0; i < inputs.size(); ++i) threads.emplace_back([&, i] { CHECK_NOTHROW(work(backend, i)); });
      for (std::thread& thread : threads) thread.join();
    }
  }
}
