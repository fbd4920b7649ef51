#include <barrier>
#include <thread>

#include "robustness/encoder.hpp"
#include "robustness/operations.hpp"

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
