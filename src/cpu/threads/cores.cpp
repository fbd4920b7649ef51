#include "cpu/threads/cores.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string_view>
#include <vector>

#include "core/host_device.hpp"

namespace serrate::cpu {
namespace {

// Empty if it cannot be read. The kernel's files have no size or time to go by.
std::string read_kernel_file(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "re"), std::fclose);
  std::string text;
  char chunk[4096];
  while (const size_t size = file ? std::fread(chunk, 1, sizeof chunk, file.get()) : 0) text.append(chunk, size);
  return text;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t first = 0; first <= text.size(); first += parts.back().size() + 1) {
    parts.push_back(text.substr(first, text.find(separator, first) - first));
  }
  return parts;
}

bool lists_cpu(std::string_view controllers) { return std::ranges::count(split(controllers, ','), "cpu") > 0; }

// mountinfo writes a space as \040, and a backslash as \134.
std::string unescape(std::string_view field) {
  std::string path;
  for (size_t i = 0; i < field.size(); ++i) {
    const bool is_escape = field[i] == '\\' && i + 3 < field.size();
    path +=
        is_escape ? static_cast<char>(std::strtol(std::string(field.substr(i + 1, 3)).c_str(), nullptr, 8)) : field[i];
    if (is_escape) i += 3;
  }
  return path;
}

// Lines are ID:CONTROLLERS:PATH, and version 2 has the ID 0.
std::string own_cgroup(std::string_view memberships, bool is_v2) {
  for (const std::string_view line : split(memberships, '\n')) {
    const auto fields = split(line, ':');
    if (fields.size() >= 3 && (is_v2 ? fields[0] == "0" : lists_cpu(fields[1]))) {
      return std::string(line.substr(fields[0].size() + fields[1].size() + 2));
    }
  }
  return "";
}

// No limit is written as "max" in version 2, and as -1 in version 1.
std::optional<int64_t> quota_of(const std::string& folder, bool is_v2) {
  const std::string text =
      is_v2 ? read_kernel_file(folder + "/cpu.max")
            : read_kernel_file(folder + "/cpu.cfs_quota_us") + read_kernel_file(folder + "/cpu.cfs_period_us");
  char* rest = nullptr;
  const int64_t quota = std::strtoll(text.c_str(), &rest, 10);
  const int64_t period = std::strtoll(rest, nullptr, 10);
  if (quota <= 0 || period <= 0) return {};
  return (quota - 1) / period + 1;
}

}  // namespace

Affinity affinity_of(pid_t thread) {
  Affinity mask{};
  sched_getaffinity(thread, sizeof mask, mask.data());
  return mask;
}

std::optional<int64_t> cgroup_cores(const std::string& proc) {
  const std::string memberships = read_kernel_file(proc + "/cgroup"), mounts = read_kernel_file(proc + "/mountinfo");
  std::optional<int64_t> least;
  for (const std::string_view line : split(mounts, '\n')) {
    // ID PARENT DEVICE ROOT MOUNT_POINT ... - TYPE SOURCE OPTIONS
    const auto fields = split(line, ' ');
    if (fields.size() < 10) continue;
    const std::string_view type = fields[fields.size() - 3];
    const bool is_v2 = type == "cgroup2";
    if (!is_v2 && !(type == "cgroup" && lists_cpu(fields.back()))) continue;
    // A container's mount shows only the part of the tree below ROOT.
    const std::string root = fields[3] == "/" ? "" : unescape(fields[3]);
    const std::string own = own_cgroup(memberships, is_v2) + "/";
    if (!own.starts_with(root + "/")) continue;
    for (size_t end = root.size(); end != std::string::npos; end = own.find('/', end + 1)) {
      const auto cores = quota_of(unescape(fields[4]) + own.substr(root.size(), end - root.size()), is_v2);
      if (cores) least = lesser(*cores, least.value_or(*cores));
    }
  }
  return least;
}

int default_threads() {
  // Of a list, which gives a count for each level of nesting, the first applies.
  const char* setting = std::getenv("OMP_NUM_THREADS");
  int64_t threads = setting == nullptr ? 0 : std::strtoll(setting, nullptr, 10);
  if (threads <= 0) {
    const Affinity mask = affinity_of(getpid());
    threads = lesser<int64_t>(CPU_COUNT_S(sizeof mask, mask.data()), cgroup_cores("/proc/self").value_or(kMaxThreads));
  }
  return static_cast<int>(std::clamp<int64_t>(threads, 1, kMaxThreads));
}

}  // namespace serrate::cpu
