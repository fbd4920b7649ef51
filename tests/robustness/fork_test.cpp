#include "core/fork.hpp"

#include <atomic>

#include "linear/tuning_files.hpp"
#include "robustness/encoder.hpp"
#include "robustness/process.hpp"
#include "serrate/serrate.h"

using namespace robustness;

namespace {

// What threads and children share.
struct Shared {
  Shared() {
    const serrate_context_options options{sizeof options, SERRATE_DEVICE_CPU, 0, 3};
    must(serrate_context_create(&options, &cpu.context));
    must(serrate_allocator_create(cpu.context, nullptr, &allocator));
    model = make_encoder(cpu);
    first_states = states();
  }
  ~Shared() {
    serrate_allocator_destroy(allocator);
    serrate_context_destroy(cpu.context);
  }

  void allocate() const {
    serrate_buffer* buffer = nullptr;
    must(serrate_allocator_allocate(allocator, 1000, nullptr, &buffer));
    serrate_buffer_destroy(buffer);
  }
  Array states() const {
    const EncoderRun call(cpu, model, sentences);
    must(call.complete());
    return call.states.read();
  }
  void run() const {
    if (states().values != first_states.values) throw std::runtime_error("a run gave other bits than the first");
  }
  void load_model() const { make_encoder(cpu); }
  void load_tuning() const { must(serrate_tuning_load(cpu.context, tuning_file.c_str())); }
  void save_tuning() const { must(serrate_tuning_save(cpu.context, tuning_file.c_str())); }

  Backend cpu{"cpu"};
  serrate_allocator* allocator = nullptr;
  Model model;
  Random random{1};
  Sentences sentences{random, {2, 5}};
  Array first_states;
  linear_tests::Folder folder;
  std::string tuning_file = folder.write("tuning", linear_tests::kHeader + linear_tests::entry(1));
};

std::jthread repeat(const Shared& shared, void (Shared::*step)() const) {
  return std::jthread([&shared, step](const std::stop_token& stop) {
    while (!stop.stop_requested()) (shared.*step)();
  });
}

// Forks while another thread is in the middle of `section`, which calls its argument there. The child runs it again.
int status_of_child_forked_inside(const std::function<void(const std::function<void()>&)>& section) {
  std::atomic<bool> is_inside = false;
  const std::jthread other([&] {
    section([&] {
      is_inside = true;
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    });
  });
  wait_until([&] { return is_inside.load(); });
  return status_of_child([&] {
    section([] {});
    return true;
  });
}

}  // namespace

TEST_SUITE("robustness/fork") {
  TEST_CASE("a child inherits no held lock, also where its holder takes another or waits for a thread that does") {
    serrate::Mutex outer, inner;
    CHECK(0 == status_of_child_forked_inside([&](const auto& midway) {
            const std::lock_guard lock(outer);
            midway();
            std::jthread([&] { const std::lock_guard other(inner); }).join();
            const std::lock_guard nested(inner);
          }));
  }

  TEST_CASE("a child inherits no half-made static, and one whose initialiser threw delays no fork") {
    CHECK_THROWS([] { [[maybe_unused]] static const int never = std::stoi("no number"); }());
    CHECK(0 == status_of_child_forked_inside(
                   [](const auto& midway) { [[maybe_unused]] static const bool is_made = (midway(), true); }));
  }

  TEST_CASE("children forked under load use the context, model and allocator, and get workers") {
    const Shared shared;
    REQUIRE(has_right_states(shared.first_states, shared.sentences));
    const std::jthread load[] = {repeat(shared, &Shared::allocate),   repeat(shared, &Shared::allocate),
                                 repeat(shared, &Shared::run),        repeat(shared, &Shared::run),
                                 repeat(shared, &Shared::load_model), repeat(shared, &Shared::load_tuning),
                                 repeat(shared, &Shared::save_tuning)};
    std::atomic<int64_t> forks = 0, failure = 0;
    const auto fork_children = [&] {
      for (int64_t count = forks++; count < setting("SERRATE_TEST_FORKS", 100) && failure == 0; count = forks++) {
        failure |= status_of_child([&] {
          shared.allocate();
          shared.load_tuning();
          if (count % 16 == 0) {
            shared.load_model();
            shared.save_tuning();
          }
          shared.run();
          // Whether a second is ever needed depends on how quick the first is.
          return !workers().empty();
        });
      }
    };
    std::vector<std::jthread> forkers(6);
    for (std::jthread& forker : forkers) forker = std::jthread(fork_children);
    forkers.clear();
    CAPTURE(forks.load());
    CHECK(failure.load() == 0);
  }

  TEST_CASE("a process exits under running calls") {
    const Shared shared;
    for (int round = 0; round < 10; ++round) {
      std::fflush(nullptr);
      CHECK(0 == status_of_child([&]() -> bool {
              const std::jthread load[] = {repeat(shared, &Shared::run), repeat(shared, &Shared::allocate)};
              wait_until([] { return !workers().empty(); });
              std::exit(0);
            }));
    }
  }
}
