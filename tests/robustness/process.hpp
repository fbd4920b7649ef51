// Child processes, and what the system says of a process's threads.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <functional>
#include <thread>
#include <vector>

namespace robustness {

inline constexpr unsigned kPatienceSeconds = 60;

// Runs `body` in a child, which has no workers yet. Returns waitpid()'s status: 0 if it gave true, 256 if it gave false
// or threw, and otherwise the signal, which is 14 if it hung.
inline int status_of_child(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(kPatienceSeconds);
    try {
      _exit(body() ? 0 : 1);
    } catch (const std::exception& error) {
      dprintf(STDERR_FILENO, "the child failed: %s\n", error.what());
      _exit(1);
    }
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

// For a child, whose alarm ends the wait.
inline void wait_until(const std::function<bool()>& condition) {
  while (!condition()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

// A line of the thread's status file, without its name.
inline std::string thread_status(pid_t thread, const std::string& name) {
  std::ifstream file("/proc/self/task/" + std::to_string(thread) + "/status");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(name + ":\t")) return line.substr(name.size() + 2);
  }
  return "";
}

inline std::vector<pid_t> workers() {
  std::vector<pid_t> found;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    const pid_t thread = std::stoi(task.path().filename());
    if (thread_status(thread, "Name") == "serrate-worker") found.push_back(thread);
  }
  return found;
}

}  // namespace robustness
