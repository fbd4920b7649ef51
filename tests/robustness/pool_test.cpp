// The thread pool's own objects, with items that wait for each other, so that no case depends on timing.
#include "cpu/threads/pool.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <csignal>

#include "cpu/threads/cores.hpp"
#include "linear/tuning_files.hpp"
#include "robustness/process.hpp"

using namespace robustness;
using namespace serrate::cpu;

namespace {

using Body = std::function<void(int64_t item, int thread)>;

void run(int64_t items, int threads, const Body& body) {
  const auto each = [](const void* erased, int64_t first, int64_t end, int thread) {
    for (int64_t item = first; item < end; ++item) (*static_cast<const Body*>(erased))(item, thread);
  };
  run_loop({items, &body, each}, threads);
}

// Ends only if all the threads are in the loop at once.
void meet(
    int threads, const Body& then = [](int64_t, int) {}) {
  std::atomic<int> arrived = 0;
  run(threads, threads, [&](int64_t item, int thread) {
    ++arrived;
    wait_until([&] { return arrived == threads; });
    then(item, thread);
  });
}

// Whether each item ran once, under a thread number that is in range and that no other thread had at the time.
bool keeps_its_contract(int64_t items, int threads) {
  std::vector<int> counts(items);
  std::vector<std::atomic<bool>> is_busy(std::min<int64_t>(items, threads));
  std::atomic<bool> is_right = true;
  run(items, threads, [&](int64_t item, int thread) {
    if (is_busy.at(thread).exchange(true)) is_right = false;
    if (item % 16 == 0) std::this_thread::yield();
    ++counts.at(item);
    is_busy[thread] = false;
  });
  return is_right && std::ranges::count(counts, 1) == items;
}

void in_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads;
  for (int index = 0; index < count; ++index) threads.emplace_back(body, index);
}

void wait_until_workers_sleep() {
  wait_until(
      [] { return std::ranges::all_of(workers(), [](pid_t id) { return thread_status(id, "State")[0] == 'S'; }); });
}

void set_default_threads(const char* count) { setenv("OMP_NUM_THREADS", count, 1); }

// C has no call for this mode.
void set_flush_to_zero(bool is_on) {
  femode_t mode{};
  fegetmode(&mode);
#ifdef __aarch64__
  constexpr unsigned kFlush = 1U << 24;
  mode = is_on ? mode | kFlush : mode & ~kFlush;
#else
  constexpr unsigned kFlush = 1U << 15;
  mode.__mxcsr = is_on ? mode.__mxcsr | kFlush : mode.__mxcsr & ~kFlush;
#endif
  fesetmode(&mode);
}

void pin_to_one_core() {
  Affinity one{};
  CPU_SET_S(sched_getcpu(), sizeof one, one.data());
  sched_setaffinity(0, sizeof one, one.data());
}

// A /proc/self and the mounts that it names.
struct Cgroups : linear_tests::Folder {
  void put(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(path(name)).parent_path());
    write(name, text + "\n");
  }
  std::string mount(const std::string& root, const std::string& point, const std::string& kind) const {
    return "37 36 0:33 " + root + " " + path(point) + " rw,relatime shared:9 - " + kind + "\n";
  }
  int64_t cores() const { return cgroup_cores(path("proc")).value_or(0); }
};

}  // namespace

TEST_SUITE("robustness/pool") {
  TEST_CASE("a call gets the threads that it asks for, and one thread starts no worker") {
    CHECK(0 == status_of_child([] {
            if (!keeps_its_contract(100, 1) || !keeps_its_contract(1, 8) || !workers().empty()) return false;
            return std::ranges::all_of(std::array{2, 3, 9}, [](int threads) {
              meet(threads);
              return std::ssize(workers()) == threads - 1;
            });
          }));
  }

  TEST_CASE("each item runs once, and the workers stay few, however many threads call") {
    for (const int callers : {1, 3, 16, 200}) {
      CAPTURE(callers);
      CHECK(0 == status_of_child([&] {
              set_default_threads("32");
              std::atomic<bool> is_right = true;
              in_threads(callers, [&](int index) {
                harness::Random random(index);
                for (int round = 0; round < 400 / callers; ++round) {
                  const int64_t items = random.integer(0, round % 2 == 0 ? 8 : 300);
                  if (!keeps_its_contract(items, static_cast<int>(random.integer(1, 32)))) is_right = false;
                }
              });
              return is_right && workers().size() <= 31;
            }));
    }
  }

  TEST_CASE("callers with few threads each get their own while cores are free") {
    CHECK(0 == status_of_child([] {
            set_default_threads("8");
            std::atomic<int> arrived = 0;
            in_threads(4, [&](int) {
              run(2, 2, [&](int64_t, int) {
                ++arrived;
                wait_until([&] { return arrived == 8; });
              });
            });
            return workers().size() == 4;
          }));
  }

  TEST_CASE("a second caller gets its share of the workers that a long call has") {
    CHECK(0 == status_of_child([] {
            set_default_threads("6");
            std::atomic<bool> has_ended = false;
            std::atomic<int> busy[2] = {};
            const auto work = [&](int caller) {
              run(1 << 22, 6, [&](int64_t, int) {
                if (has_ended) return;
                ++busy[caller];
                std::this_thread::sleep_for(std::chrono::microseconds(100));
                --busy[caller];
              });
            };
            const std::jthread first(work, 0);
            wait_until([&] { return busy[0] == 6; });
            const std::jthread second(work, 1);
            wait_until([&] { return busy[0] == 3 && busy[1] == 3; });
            has_ended = true;
            return workers().size() == 5;
          }));
  }

  TEST_CASE("callers that fill the cores get no worker") {
    CHECK(0 == status_of_child([] {
            set_default_threads("2");
            std::atomic<bool> has_begun = false, has_ended = false;
            const std::jthread other([&] {
              run(2, 2, [&](int64_t, int thread) {
                if (thread == 0) has_begun = true;
                wait_until([&] { return thread == 0 ? has_ended.load() : has_begun.load(); });
              });
            });
            wait_until([&] { return has_begun.load(); });
            std::atomic<int> helped = 0;
            run(60, 2, [&](int64_t, int thread) {
              helped += thread;
              std::this_thread::sleep_for(std::chrono::microseconds(200));
            });
            has_ended = true;
            return helped == 0;
          }));
  }

  TEST_CASE("idle workers sleep, and wake again") {
    CHECK(0 == status_of_child([] {
            meet(4);
            wait_until_workers_sleep();
            const auto switches = [] {
              std::string counts;
              for (const pid_t id : workers()) {
                counts += thread_status(id, "State") + thread_status(id, "voluntary_ctxt_switches") +
                          thread_status(id, "nonvoluntary_ctxt_switches");
              }
              return counts;
            };
            wait_until([&] {
              const std::string before = switches();
              std::this_thread::sleep_for(std::chrono::milliseconds(200));
              return switches() == before;
            });
            meet(4);
            return workers().size() == 3;
          }));
  }

  TEST_CASE("a worker that never gets a core keeps no caller waiting") {
    CHECK(0 == status_of_child([] {
            static std::atomic<bool> is_stuck = false;
            meet(2);
            std::this_thread::sleep_for(std::chrono::milliseconds(10));
            wait_until_workers_sleep();
            std::signal(SIGTRAP, [](int) {
              is_stuck = true;
              while (true) pause();
            });
            tgkill(getpid(), workers().at(0), SIGTRAP);
            wait_until([] { return is_stuck.load(); });
            return keeps_its_contract(2, 2) && keeps_its_contract(500, 2);
          }));
  }

  TEST_CASE("threads that cannot start mean fewer workers, until there is room again") {
    for (const rlim_t spare_mib : {1, 5}) {
      CAPTURE(spare_mib);
      CHECK(0 == status_of_child([&] {
              rlimit limit{};
              getrlimit(RLIMIT_AS, &limit);
              const rlimit tight{(std::stoul(thread_status(getpid(), "VmSize")) << 10) + (spare_mib << 20),
                                 limit.rlim_max};
              setrlimit(RLIMIT_AS, &tight);
              const bool is_right = keeps_its_contract(500, 32);
              setrlimit(RLIMIT_AS, &limit);
              if (!is_right || workers().size() >= 31) return false;
              wait_until([] { return keeps_its_contract(32, 32) && workers().size() == 31; });
              return true;
            }));
    }
  }

  TEST_CASE("workers block the host's signals, and the caller's mask stays as it was") {
    CHECK(0 == status_of_child([] {
            std::atomic<bool> is_right = true;
            meet(3, [&](int64_t, int thread) {
              sigset_t mask;
              pthread_sigmask(SIG_BLOCK, nullptr, &mask);
              for (const int signal : {SIGINT, SIGTERM, SIGCHLD, SIGUSR1, SIGRTMIN}) {
                if ((sigismember(&mask, signal) == 1) != (thread != 0)) is_right = false;
              }
              if (sigismember(&mask, SIGSEGV) == 1) is_right = false;
            });
            return is_right.load();
          }));
  }

  TEST_CASE("workers have the main thread's affinity, not that of the thread that started them") {
    CHECK(0 == status_of_child([] {
            unsetenv("OMP_NUM_THREADS");
            const int unpinned = default_threads();
            int pinned = 0;
            in_threads(1, [&](int) {
              pin_to_one_core();
              pinned = default_threads();
              meet(2);
            });
            return pinned == unpinned &&
                   thread_status(workers().at(0), "Cpus_allowed") == thread_status(getpid(), "Cpus_allowed");
          }));
  }

  TEST_CASE("each item is computed in its own caller's floating-point mode") {
    CHECK(0 == status_of_child([] {
            std::atomic<bool> is_right = true;
            for (const int mode : {FE_UPWARD, FE_TONEAREST, FE_UPWARD}) {
              std::fesetround(mode);
              meet(3, [&](int64_t, int) {
                const volatile float tiny = 1e-30F;
                if ((1 + tiny > 1) != (mode == FE_UPWARD)) is_right = false;
              });
            }
            for (const bool flushes : {true, false, true}) {
              set_flush_to_zero(flushes);
              meet(3, [&](int64_t, int) {
                const volatile float tiny = 1e-30F, subnormal = tiny * 1e-10F;
                if ((subnormal == 0) != flushes) is_right = false;
              });
            }
            return is_right.load();
          }));
  }

  TEST_CASE("the default count is OMP_NUM_THREADS if that is a count, and otherwise follows the affinity mask") {
    CHECK(0 == status_of_child([] {
            pin_to_one_core();
            const std::pair<const char*, int> cases[] = {
                {"", 1},    {"0", 1},  {"-3", 1},  {"many", 1},
                {"32", 32}, {" 5", 5}, {"4,2", 4}, {"99999999999999999999", kMaxThreads}};
            return std::ranges::all_of(cases, [](const auto& each) {
              set_default_threads(each.first);
              return default_threads() == each.second;
            });
          }));
  }

  TEST_CASE("the quota is the least of a cgroup and its ancestors, rounded up") {
    const Cgroups groups;
    CHECK(groups.cores() == 0);
    SUBCASE("version 2") {
      groups.put("proc/cgroup", "0::/pods/a:b/task");
      groups.put("proc/mountinfo", groups.mount("/", "c\\040g", "cgroup2 cgroup2 rw,nsdelegate"));
      groups.put("c g/pods/a:b/task/cpu.max", "max 100000");
      groups.put("c g/pods/other/cpu.max", "100000 100000");
      CHECK(groups.cores() == 0);
      groups.put("c g/cpu.max", "800000 100000");
      CHECK(groups.cores() == 8);
      groups.put("c g/pods/a:b/cpu.max", "250000 100000");
      CHECK(groups.cores() == 3);
      groups.put("c g/pods/a:b/task/cpu.max", "1000 50000");
      CHECK(groups.cores() == 1);
    }
    SUBCASE("version 1, in a container that sees a part of the tree") {
      groups.put("proc/cgroup", "4:cpuset:/elsewhere\n3:cpu,cpuacct:/docker/id/task\n0::/");
      groups.put("proc/mountinfo", groups.mount("/", "cpuset", "cgroup cgroup rw,cpuset") +
                                       groups.mount("/docker/i", "other", "cgroup cgroup rw,cpu,cpuacct") +
                                       groups.mount("/docker/id", "cpu", "cgroup cgroup rw,cpu,cpuacct"));
      const auto limit = [&](const std::string& folder, const std::string& quota) {
        groups.put(folder + "/cpu.cfs_quota_us", quota);
        groups.put(folder + "/cpu.cfs_period_us", "100000");
      };
      limit("cpuset", "100000");
      limit("other", "100000");
      limit("cpu/task", "-1");
      CHECK(groups.cores() == 0);
      limit("cpu", "400000");
      CHECK(groups.cores() == 4);
      limit("cpu/task", "150000");
      CHECK(groups.cores() == 2);
    }
  }
}
