// The host runs out of memory at each allocation in turn.
#include <cstdio>

#include "linear/tuning_files.hpp"
#include "robustness/encoder.hpp"
#include "robustness/operations.hpp"
#include "robustness/shortage.hpp"
#include "serrate/serrate.h"

using namespace robustness;

namespace {

constexpr int64_t kNever = INT64_MAX;

// Each failure is reported as one, or does no harm. `attempt` makes the calls under the shortage that it is given.
// Past `most` allocations, or SERRATE_TEST_CASES, an even sample of them fails.
void at_each_allocation(const char* what, int64_t most, const std::function<Outcome(Shortage&)>& attempt) {
  Shortage none{kNever};
  must(attempt(none));
  must(attempt(none));  // Now without what is set up once.
  const int64_t step = none.counted / setting("SERRATE_TEST_CASES", most) + 1;
  int64_t failures = 0;
  for (int64_t first = setting("SERRATE_TEST_SEED", 0) % step; first < none.counted; first += step) {
    for (const bool lasts : {false, true}) {
      INFO(std::string(what), ": allocation ", first, " of ", none.counted, ", lasting: ", lasts);
      Shortage shortage{first, lasts};
      const Outcome outcome = attempt(shortage);
      if (outcome.code == SERRATE_OK) continue;
      ++failures;
      CHECK(fails_with(outcome, SERRATE_ERROR_OUT_OF_MEMORY, " memory"));
    }
  }
  CHECK(failures > 0);
  std::printf("[serrate] %s: %ld allocations, %ld failed calls\n", what, none.counted, failures);
}

// The same for calls that free all that they make.
void at_each_allocation_without_leaks(const char* what, int64_t most, const std::function<serrate_error*()>& calls) {
  must(calls());
  at_each_allocation(what, most, [&](Shortage& shortage) {
    const int64_t before = blocks_in_use();
    Outcome outcome = shortage.during(calls);
    const int64_t message_blocks = outcome.message.capacity() > std::string().capacity() ? 1 : 0;
    const int64_t leaked = blocks_in_use() - before - message_blocks;
    CHECK(leaked == 0);
    return outcome;
  });
}

serrate_error* use_every_handle(const Backend& like) {
  const serrate_context_options options{sizeof options, like.is_gpu ? SERRATE_DEVICE_CUDA : SERRATE_DEVICE_CPU};
  serrate_context* context = nullptr;
  serrate_allocator* allocator = nullptr;
  serrate_buffer* buffers[2] = {};
  serrate_graph* graph = nullptr;
  const float value = 1;
  const serrate_tensor constant = serrate_dense_tensor(&value, kFloat32, 0, nullptr);
  serrate_error* error = serrate_context_create(&options, &context);
  if (error == nullptr) error = serrate_buffer_create(context, 100, &buffers[0]);
  if (error == nullptr) error = serrate_allocator_create(context, nullptr, &allocator);
  if (error == nullptr) error = serrate_allocator_allocate(allocator, 100, like.stream, &buffers[1]);
  if (error == nullptr) error = serrate_graph_create(20, &graph);
  if (error == nullptr) error = serrate_graph_add_input(graph, "x", kFloat32, "rows, 2");
  if (error == nullptr) error = serrate_graph_add_constant(graph, "one", &constant);
  if (error == nullptr) error = serrate_graph_add_node(graph, "Transpose", "x", "y", "perm=[1, 0]");
  if (error == nullptr) error = serrate_graph_add_output(graph, "y");
  serrate_graph_destroy(graph);
  for (serrate_buffer* buffer : buffers) serrate_buffer_destroy(buffer);
  serrate_allocator_destroy(allocator);
  serrate_context_destroy(context);
  return error;
}

doctest::skip needs_refusals() { return {!kCanRefuseAllocations}; }

}  // namespace

TEST_SUITE("robustness/allocations") {
  TEST_CASE("an operation that cannot allocate says so, and can be repeated" * needs_refusals()) {
    before_every_operation(1, [](const Target& target, Random&) {
      const Backend& backend = target.backend;
      const Snapshot before(target);
      int64_t bytes = 0;
      must(target.call.workspace_size(backend, &bytes));
      const std::shared_ptr<char> workspace = allocate(backend, bytes);
      const auto enqueue = [&] { return target.call.enqueue(backend, workspace.get(), bytes); };
      must(enqueue());  // Loads the kernels, in the driver's own memory.
      before.restore();
      for (Shortage shortage{0, true};; ++shortage.first) {
        const Outcome outcome = shortage.during(enqueue);
        must(finish(backend));
        before.restore();
        if (outcome.code != SERRATE_OK) CHECK(fails_with(outcome, SERRATE_ERROR_OUT_OF_MEMORY, "memory"));
        if (!shortage.has_struck()) break;
      }
      Shortage total{0, true};
      CHECK(total.during([&] { return target.call.enqueue(backend, nullptr, -1); }).code ==
            SERRATE_ERROR_OUT_OF_MEMORY);
    });
  }

  TEST_CASE("handles that cannot be made leave nothing behind" * needs_refusals()) {
    at_each_allocation_without_leaks("handles", 1000, [] { return use_every_handle({"cpu"}); });
  }

  TEST_CASE("a model that cannot be loaded leaves nothing behind" * needs_refusals()) {
    const linear_tests::Folder folder;
    const std::string path = folder.write("model.onnx", encoder_file());
    const linear_tests::OwnContext cpu({"cpu"});
    at_each_allocation_without_leaks("load", 300, [&] {
      serrate_model* model = nullptr;
      serrate_error* error = serrate_model_load(cpu.context, path.c_str(), nullptr, &model);
      serrate_model_destroy(model);
      return error;
    });
  }

  TEST_CASE("a model whose run could not allocate goes on working" * needs_refusals()) {
    Random random(1);
    const Sentences sentences(random, {2, 5});
    const linear_tests::OwnContext cpu({"cpu"});
    at_each_allocation("run", 100, [&](Shortage& shortage) {
      const EncoderRun run(cpu, make_encoder(cpu), sentences);
      Outcome outcome = shortage.during([&] { return run.enqueue(); });
      if (outcome.code != SERRATE_OK) must(run.complete());
      CHECK(has_right_states(run.states.read(), sentences));
      return outcome;
    });
  }

  TEST_CASE("a tuning file that cannot be merged stays whole" * needs_refusals()) {
    const linear_tests::Folder folder;
    const std::string old_text = linear_tests::kHeader + linear_tests::entry(1);
    const std::string added = folder.write("added", linear_tests::kHeader + linear_tests::entry(2));
    at_each_allocation("tuning", 1000, [&](Shortage& shortage) {
      const linear_tests::OwnContext cpu({"cpu"});
      const std::string path = folder.write("file", old_text);
      const auto merge = [&] {
        serrate_error* error = serrate_tuning_load(cpu.context, added.c_str());
        return error != nullptr ? error : serrate_tuning_save(cpu.context, path.c_str());
      };
      Outcome outcome = shortage.during(merge);
      if (outcome.code != SERRATE_OK) {
        CHECK(folder.read("file") == old_text);
        must(merge());
      }
      CHECK(folder.read("file") == old_text + linear_tests::entry(2));
      return outcome;
    });
  }
}
