// Every operation gives the same results however it is called again.
#include "robustness/operations.hpp"
#include "serrate/memory.h"
#include "support/graph.hpp"

using namespace robustness;

namespace {

// On a GPU, attention's backward pass adds in any order unless it is told not to.
double share_of_chance(const Target& target) {
  return target.backend.is_gpu && target.call.name().ends_with("attention_backward") ? kRoundings : 0;
}

Invocation without_addresses(const Target& target) {
  Invocation call = target.call;
  for (Field field : target.fields) {
    field.tensor.address = 0;
    call = call.with_tensor_at(field.offset, field.tensor);
  }
  return call;
}

}  // namespace

TEST_SUITE("robustness/repeats") {
  TEST_CASE("a workspace's size does not depend on addresses, nor a result on what the workspace held") {
    before_every_operation(2, [](const Target& target, Random&) {
      const Backend& backend = target.backend;
      int64_t bytes = 0, bytes_by_shapes = 0;
      must(target.call.workspace_size(backend, &bytes));
      must(without_addresses(target).workspace_size(backend, &bytes_by_shapes));
      CHECK(bytes_by_shapes == bytes);
      const Snapshot before(target);
      must(target.call.complete(backend));
      const Results first(target);
      const std::shared_ptr<char> workspace = allocate(backend, bytes);
      must(serrate_fill(backend.context, workspace.get(), 0, bytes, backend.stream));
      for (const char* contents : {"zeros", "what the call left"}) {
        INFO(std::string(contents));
        before.restore();
        must(target.call.enqueue(backend, workspace.get(), bytes));
        must(finish(backend));
        CHECK(first.recur(share_of_chance(target)));
      }
      before.restore();
    });
  }

  TEST_CASE("a capture runs nothing, and each replay of its graph does the whole call" * needs_gpu()) {
    before_every_operation(2, [](const Target& target, Random&) {
      const Backend& backend = target.backend;
      if (!backend.is_gpu) return;
      int64_t bytes = 0;
      must(target.call.workspace_size(backend, &bytes));
      const std::shared_ptr<char> workspace = allocate(backend, bytes);
      must(serrate_fill(backend.context, workspace.get(), 0xFF, bytes, backend.stream));
      const Snapshot before(target);
      const Graph graph(backend, [&] { must(target.call.enqueue(backend, workspace.get(), bytes)); });
      CHECK(before.is_unchanged());
      must(target.call.complete(backend));
      const Results direct(target);
      for (int replay = 0; replay < 2; ++replay) {
        before.restore();
        must(graph.replay());
        CHECK(direct.recur(share_of_chance(target)));
      }
      before.restore();
    });
  }
}
