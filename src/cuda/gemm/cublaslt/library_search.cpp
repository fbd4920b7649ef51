#include "cuda/gemm/cublaslt/library_search.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <vector>

namespace serrate::cuda {
namespace {

using Path = std::filesystem::path;
using Status = struct stat;

constexpr int kFlags = RTLD_LAZY | RTLD_LOCAL;

struct Origin {
  void* handle = nullptr;
  char folder[PATH_MAX] = "";
  Status status{};  // Of the folder.
};

Origin find_origin() noexcept {
  Origin origin;
  Dl_info info{};
  if (dladdr1(reinterpret_cast<void*>(&find_origin), &info, &origin.handle, RTLD_DL_LINKMAP) == 0) return {};
  const std::string_view file = info.dli_fname;
  char folder[PATH_MAX] = ".";
  file.copy(folder, std::min(file.rfind('/') + 1, sizeof folder - 1));
  if (realpath(folder, origin.folder) == nullptr || stat(origin.folder, &origin.status) != 0) origin.folder[0] = 0;
  return origin;
}

// Found as the library loads. Later the working folder may be another, and a jar's is deleted, for anyone to make.
const Origin kOrigin = find_origin();

bool is_ours(const Status& status) { return status.st_uid == 0 || status.st_uid == geteuid(); }

// A folder that everyone can write, such as /tmp, may lie on the way if it is sticky and the next step is ours.
std::string why_open_to_all(const Path& file) {
  Path walked;
  bool is_in_shared = false;
  for (const Path& step : file) {
    walked /= step;
    Status link{}, target{};
    const bool exists = lstat(walked.c_str(), &link) == 0;
    if (is_in_shared && !(exists && is_ours(link))) return fmt::format("another user could make {}", walked.native());
    if (!exists) break;
    if (stat(walked.c_str(), &target) != 0) return fmt::format("{} is a link to nothing", walked.native());
    is_in_shared = (target.st_mode & S_IWOTH) != 0;
    if (is_in_shared && ((target.st_mode & S_ISVTX) == 0 || walked == file || walked == file.parent_path())) {
      return fmt::format("every user can write {}", walked.native());
    }
  }
  return "";
}

// Empty if the file, which need not exist, is only for the owners and groups of the folders on its way to place.
std::string why_exposed(const Path& file) {
  if (!file.is_absolute()) return "it depends on the working folder";
  std::error_code unreadable;
  const std::string reason = why_open_to_all(file);
  return reason.empty() ? why_open_to_all(std::filesystem::weakly_canonical(file, unreadable)) : reason;
}

// Nobody chose to trust pip's folder, so it must be closed to all who could not have replaced this library too.
std::string why_less_guarded(const Path& packages, const Path& within) {
  const Status& own = kOrigin.status;
  Path walked = packages;
  for (const Path& step : within) {
    Status status{};
    if (stat(walked.c_str(), &status) == 0 && (status.st_mode & S_IWOTH) != 0) {
      return fmt::format("every user can write {}", walked.native());
    }
    walked /= step;
    if (stat(walked.c_str(), &status) != 0) break;
    const bool shares_group = (own.st_mode & S_IWGRP) != 0 && status.st_gid == own.st_gid;
    if (!(is_ours(status) || status.st_uid == own.st_uid) || ((status.st_mode & S_IWGRP) != 0 && !shares_group)) {
      return fmt::format("another user can write {}", walked.native());
    }
  }
  return "";
}

// Run paths, LD_LIBRARY_PATH and the system's folders, as the loader read them. An empty entry is ".".
std::vector<Path> loader_folders() {
  Dl_serinfo size{};
  if (kOrigin.handle == nullptr || dlinfo(kOrigin.handle, RTLD_DI_SERINFOSIZE, &size) != 0) return {};
  std::vector<Dl_serinfo> storage(size.dls_size / sizeof size + 1, size);
  if (dlinfo(kOrigin.handle, RTLD_DI_SERINFO, storage.data()) != 0) return {};
  std::vector<Path> folders;
  const Dl_serpath* entries = storage.data()->dls_serpath;
  for (unsigned i = 0; i < size.dls_cnt; ++i) folders.emplace_back(entries[i].dls_name);
  return folders;
}

struct Place {
  Path file;
  std::string refusal;
};

Place checked(const Path& file) { return {file, why_exposed(file)}; }

std::vector<Place> places_of(const std::string& name, const std::string& pip_folder) {
  std::vector<Place> places;
  if (kOrigin.folder[0] != 0) {
    const Path packages = Path(kOrigin.folder).parent_path(), within = Path(pip_folder) / name;
    Place& place = places.emplace_back(checked(packages / within));
    if (place.refusal.empty()) place.refusal = why_less_guarded(packages, within);
  }
  // Only a search by name reads the loader's cache, but that tries each of the loader's folders first.
  std::vector<Place> searched;
  for (const Path& folder : loader_folders()) searched.push_back(checked(folder / name));
  if (!searched.empty() && std::ranges::all_of(searched, &std::string::empty, &Place::refusal)) searched = {{name, ""}};
  places.insert(places.end(), searched.begin(), searched.end());
  const char* const toolkits[] = {secure_getenv("CUDA_HOME"), secure_getenv("CUDA_PATH"), "/usr/local/cuda"};
  for (const char* toolkit : toolkits) {
    if (toolkit == nullptr || *toolkit == 0) continue;
    for (const char* folder : {"lib64", "lib"}) places.push_back(checked(Path(toolkit) / folder / name));
  }
  return places;
}

}  // namespace

void* search_for_library(const std::string& name, const std::string& pip_folder, std::string& failures) {
  if (void* library = dlopen(name.c_str(), kFlags | RTLD_NOLOAD)) return library;
  for (const auto& [file, refusal] : places_of(name, pip_folder)) {
    if (void* library = refusal.empty() ? dlopen(file.c_str(), kFlags) : nullptr) return library;
    failures += failures.empty() ? "" : "; ";
    failures += refusal.empty() ? dlerror() : fmt::format("{} is not trusted, since {}", file.native(), refusal);
  }
  return nullptr;
}

}  // namespace serrate::cuda
