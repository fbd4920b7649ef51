#include <barrier>
#include <thread>

#include "linear/tuning_files.hpp"
#include "robustness/encoder.hpp"
#include "robustness/operations.hpp"
#include "serrate/serrate.h"

using namespace robustness;

namespace {

constexpr int kThreads = 16;

// They start together, each with streams of its own.
void in_threads(const std::function<void(int)>& body) {
  std::barrier start(kThreads);
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int index = 0; index < kThreads; ++index) {
    threads.emplace_back([&, index] {
      start.arrive_and_wait();
      try {
        const OwnStreams streams;
        body(index);
      } catch (const std::exception& error) {
        FAIL_CHECK(std::string(error.what()));
      }
    });
  }
}

// A call whose fault is the thread's own: lengths[index] is -1 - index.
struct FaultyCall {
  FaultyCall(Backend on, int index) : backend(std::move(on)) {
    Sizes values(kThreads, 1);
    values[index] = -1 - index;
    lengths = input(backend, vector_of(kInt32, values));
  }

  static Verdict is_fault_of(const Outcome& outcome, int index) {
    return fails_with(outcome, SERRATE_ERROR_FAULT, text("lengths_to_offsets: lengths[%d] is %d;", index, -1 - index));
  }

  Outcome run(const serrate_tensor& status = {}) const {
    const serrate_lengths_to_offsets_args args{sizeof args, lengths, offsets, status};
    return harness::run(backend, serrate_lengths_to_offsets_workspace_size, serrate_lengths_to_offsets, args);
  }

  Backend backend;
  DeviceTensor lengths, offsets = output(backend, kInt32, {kThreads + 1});
};

}  // namespace

TEST_SUITE("robustness/threads") {
  TEST_CASE("16 threads run every operation on one context") {
    // Two threads make each call at about the same time, so that they meet in whatever it sets up once.
    in_threads([](int index) {
      for (int64_t draw = index / 2; draw < setting("SERRATE_TEST_CASES", std::ssize(operations()));
           draw += kThreads / 2) {
        const Operation& operation = operations()[draw % std::ssize(operations())];
        INFO(std::string(operation.name), ", draw ", draw);
        Random random(draw);
        operation.draw(random);
      }
    });
  }

  TEST_CASE("16 threads that give a status each get their own fault, and the context gets none") {
    in_threads([](int index) {
      for (const Backend& backend : backends()) {
        const FaultyCall call(backend, index);
        const DeviceTensor status = output(backend, kInt64, {SERRATE_STATUS_SIZE});
        for (int round = 0; round < 10; ++round) {
          INFO(backend.name, ", round ", round);
          status.poison();
          const Outcome outcome = call.run(status);
          CHECK((backend.is_gpu ? succeeds(outcome) : FaultyCall::is_fault_of(outcome, index)));
          int64_t copy[SERRATE_STATUS_SIZE] = {};
          must(serrate_copy_to_host(backend.context, copy, status.data(), sizeof copy, backend.stream));
          CHECK(FaultyCall::is_fault_of(serrate_status_error(copy), index));
        }
      }
    });
  }

  TEST_CASE("faults of 16 threads in one context's record are never mixed, and the record goes on working" *
            needs_gpu()) {
    const linear_tests::OwnContext shared(gpu_backends().front());
    in_threads([&](int index) {
      Backend backend = shared;
      backend.stream = gpu_backends().front().stream;
      const FaultyCall call(backend, index);
      for (int round = 0; round < 20; ++round) {
        // Another thread may take this call's fault, or leave one of its own.
        const Outcome outcome = call.run();
        bool is_whole = outcome.code == SERRATE_OK;
        for (int other = 0; other < kThreads; ++other) is_whole = is_whole || FaultyCall::is_fault_of(outcome, other);
        CHECK_MESSAGE(is_whole, outcome.message);
      }
    });
    CHECK(succeeds(finish(shared)));
    CHECK(FaultyCall::is_fault_of(FaultyCall(shared, 3).run(), 3));
  }

  TEST_CASE("16 threads run one model, at sizes that recur and sizes that do not") {
    for (size_t which = 0; which < backends().size(); ++which) {
      const Model model = make_encoder(backends()[which]);
      in_threads([&](int index) {
        const Backend& backend = backends()[which];
        Random random(index);
        for (int round = 0; round < 10; ++round) {
          INFO(backend.name, ", thread ", index, ", round ", round);
          CHECK(encodes(backend, model, Sentences(random, round % 2 == 0 ? Sizes{2, 9} : Sizes{})));
          serrate_allocator_statistics statistics{sizeof statistics};
          CHECK(succeeds(serrate_model_memory_statistics(model.get(), &statistics)));
        }
      });
    }
  }

  TEST_CASE("calls that share workers give the bits of a call alone") {
    for (const int32_t threads : {3, 20, 40}) {
      CAPTURE(threads);
      const serrate_context_options options{sizeof options, SERRATE_DEVICE_CPU, 0, threads};
      Backend cpu{"cpu"};
      must(serrate_context_create(&options, &cpu.context));
      const Model model = make_encoder(cpu);
      Random random(1);
      const Sentences sentences(random, {6, 20});
      const auto states = [&] {
        const EncoderRun run(cpu, model, sentences);
        must(run.complete());
        return run.states.read().values;
      };
      const auto alone = states();
      in_threads([&](int index) {
        for (int round = 0; round <= index / 4; ++round) CHECK((states() == alone));
      });
      serrate_context_destroy(cpu.context);
    }
  }

  TEST_CASE("16 threads make models of one graph on one context") {
    serrate_graph* graph = nullptr;
    must(serrate_graph_parse(encoder_file().data(), std::ssize(encoder_file()), &graph));
    in_threads([&](int index) {
      const Backend& backend = backends()[index % backends().size()];
      serrate_model* model = nullptr;
      must(serrate_model_create(backend.context, graph, nullptr, &model));
      Random random(index);
      CHECK(encodes(backend, Model(model, serrate_model_destroy), Sentences(random)));
    });
    serrate_graph_destroy(graph);
  }
}
