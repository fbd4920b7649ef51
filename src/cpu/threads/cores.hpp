// How much of the machine this process may use.
#pragma once

#include <sched.h>
#include <sys/types.h>

#include <array>
#include <optional>
#include <string>

namespace serrate::cpu {

inline constexpr int kMaxThreads = 1024;

// Room for the 8,192 processors that Linux can have.
using Affinity = std::array<cpu_set_t, 8>;

// That of a thread, by its id; 0 is the calling thread. Empty if the system does not tell.
Affinity affinity_of(pid_t thread);

// The least CPU quota of the process's cgroups and their ancestors, in cores, rounded up. `proc` is /proc/self.
std::optional<int64_t> cgroup_cores(const std::string& proc);

// OMP_NUM_THREADS, or else the cores in the main thread's affinity mask, at most those of the quota.
int default_threads();

}  // namespace serrate::cpu
