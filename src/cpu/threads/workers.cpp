#include "cpu/threads/workers.hpp"

#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <unsupported/Eigen/CXX11/ThreadPool>

#include "cpu/threads/cores.hpp"

#ifdef __GLIBCXX__
// Eigen calls condition_variable::wait. Its newer version differs only for a cancelled thread, and RHEL 9 lacks it.
#define SERRATE_WAIT "_ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE"
asm(".symver " SERRATE_WAIT ", " SERRATE_WAIT "@GLIBCXX_3.4.11");
#endif

namespace serrate::cpu {
namespace {

// The kernels need under 100 KiB. The rest is for the host's thread-local variables, which are carved from the stack.
constexpr size_t kStackBytes = size_t{2} << 20;
constexpr auto kRetryAfter = std::chrono::seconds(1);

struct Worker {
  std::function<void()> loop;  // Eigen's.
  std::atomic<pthread_t> id{};
};

// What Eigen asks of its host. It only notes each thread's loop, and all tasks are alike.
struct Environment {
  struct Task {
    bool f = false;  // Whether it is one.
  };
  struct EnvThread {};

  EnvThread* CreateThread(std::function<void()> loop) {
    workers[noted++].loop = std::move(loop);
    return nullptr;
  }
  static Task CreateTask(const std::function<void()>& /*unused*/) { return {true}; }
  void ExecuteTask(Task /*unused*/) const { work(own_number()); }

  // The count of workers, for a thread that is none of them.
  int own_number() const {
    int number = 0;
    while (number < noted && workers[number].id.load(std::memory_order_relaxed) != pthread_self()) ++number;
    return number;
  }

  Worker* workers;
  std::function<void(int)> work;
  int noted = 0;
};

void* run_worker(void* argument) {
  Worker& worker = *static_cast<Worker*>(argument);
  worker.id = pthread_self();
  worker.loop();
  return nullptr;
}

// A worker serves the whole process, so it takes neither the signal mask nor the affinity of the thread that starts it.
bool start_thread(Worker& worker) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  sigset_t blocked;
  sigfillset(&blocked);
  // A thread's own faults must still reach the host's crash handlers.
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS}) sigdelset(&blocked, fault);
  bool is_well = pthread_attr_setsigmask_np(&attributes, &blocked) == 0;
  // Only where it differs, since sandboxes may forbid setting it.
  const Affinity process = affinity_of(getpid()), own = affinity_of(0);
  if (!CPU_EQUAL_S(sizeof own, own.data(), process.data())) {
    is_well = is_well && pthread_attr_setaffinity_np(&attributes, sizeof process, process.data()) == 0;
  }
  pthread_t thread{};
  is_well = is_well && pthread_create(&thread, &attributes, run_worker, &worker) == 0;
  pthread_attr_destroy(&attributes);
  if (is_well) pthread_setname_np(thread, "serrate-worker");
  return is_well;
}

}  // namespace
}  // namespace serrate::cpu

// Eigen keeps this in a thread-local variable. In a library that was opened with dlopen, glibc allocates those at their
// first use: each worker would reserve a heap of 64 MiB, and would end the process if memory had run out.
template <>
inline auto Eigen::ThreadPoolTempl<serrate::cpu::Environment>::GetPerThread() -> PerThread* {
  static PerThread states[serrate::cpu::kMaxThreads];
  return &states[env_.own_number()];
}

namespace serrate::cpu {

struct Workers::Threads {
  Threads(int most, std::function<void(int)> work)
      : workers(most), pool(most, /*allow_spinning=*/false, {workers.data(), std::move(work)}) {}

  std::vector<Worker> workers;
  Eigen::ThreadPoolTempl<Environment> pool;
};

Workers::Workers(int most, std::function<void(int)> work)
    : threads_(std::make_unique<Threads>(most, std::move(work))) {}

Workers::~Workers() = default;

int Workers::start(int count) {
  while (started_ < count && std::chrono::steady_clock::now() >= next_attempt_) {
    if (start_thread(threads_->workers[started_])) {
      ++started_;
    } else {
      next_attempt_ = std::chrono::steady_clock::now() + kRetryAfter;
    }
  }
  return std::min(started_, count);
}

void Workers::wake() { threads_->pool.ScheduleWithHint({}, 0, started_); }

}  // namespace serrate::cpu
