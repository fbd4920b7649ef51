#include "cuda/linear/cublaslt_library.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <map>
#include <mutex>
#include <vector>

#include "core/require.hpp"
#include "cuda/runtime/relaxed_capture.hpp"

namespace serrate::cuda {
namespace {

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// With its last slash.
std::string own_folder() {
  Dl_info info{};
  if (dladdr(reinterpret_cast<void*>(&own_folder), &info) == 0 || info.dli_fname == nullptr) return "";
  const std::string path = info.dli_fname;
  return path.substr(0, path.rfind('/') + 1);
}

// docs/linear.md gives this order.
std::vector<std::string> places_of(const std::string& name) {
  std::vector<std::string> places;
  if (const std::string folder = own_folder(); folder.starts_with('/')) {
    places.push_back(fmt::format("{}../nvidia/cu{}/lib/{}", folder, CUBLAS_VER_MAJOR, name));
  }
  places.push_back(name);
  for (const std::string& toolkit :
       {environment("CUDA_HOME"), environment("CUDA_PATH"), std::string("/usr/local/cuda")}) {
    if (toolkit.empty()) continue;
    places.push_back(toolkit + "/lib64/" + name);
    places.push_back(toolkit + "/lib/" + name);
  }
  return places;
}

void* open_library() {
  constexpr int kFlags = RTLD_LAZY | RTLD_LOCAL;
  if (const std::string path = environment("SERRATE_CUBLASLT"); !path.empty()) {
    if (void* library = dlopen(path.c_str(), kFlags)) return library;
    fail(SERRATE_ERROR_UNAVAILABLE, "SERRATE_CUBLASLT names a cuBLASLt that cannot be opened: {}", dlerror());
  }
  const std::string name = fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR);
  if (void* library = dlopen(name.c_str(), kFlags | RTLD_NOLOAD)) return library;
  std::string failures;
  for (const std::string& place : places_of(name)) {
    if (void* library = dlopen(place.c_str(), kFlags)) return library;
    failures += fmt::format("\n  {}", dlerror());
  }
  fail(SERRATE_ERROR_UNAVAILABLE,
       "this call needs cuBLASLt. Install it (in Python, serrate[cuda]), or set SERRATE_CUBLASLT to the path of {}. "
       "Tried:{}",
       name, failures);
}

CublasLt find_entries() {
  void* library = open_library();
  const auto find = [library](const char* symbol) {
    void* address = dlsym(library, symbol);
    if (address == nullptr)
      fail(SERRATE_ERROR_UNAVAILABLE, "the library that was opened as cuBLASLt has no {}", symbol);
    return address;
  };
  CublasLt entries;
#define SERRATE_FIND(name, symbol) entries.name = reinterpret_cast<decltype(entries.name)>(find(#symbol));
  SERRATE_CUBLASLT_ENTRIES(SERRATE_FIND)
#undef SERRATE_FIND
  if (entries.version() / 10000 != CUBLAS_VER_MAJOR) {
    fail(SERRATE_ERROR_UNAVAILABLE, "cuBLASLt has version {}; this library needs major version {}", entries.version(),
         CUBLAS_VER_MAJOR);
  }
  return entries;
}

}  // namespace

void CublasLt::check(cublasStatus_t status, const char* action) const {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(status == CUBLAS_STATUS_ALLOC_FAILED ? SERRATE_ERROR_OUT_OF_MEMORY : SERRATE_ERROR_DEVICE,
       "cuBLASLt failed to {}: {}", action, status_text(status));
}

const CublasLt& open_cublaslt(const Context& context) {
  static const CublasLt entries = find_entries();
  static std::mutex mutex;
  // Never destroyed: other threads may still be calling while the process exits.
  static auto& by_device = *new std::map<int32_t, CublasLt>;
  const std::lock_guard lock(mutex);
  CublasLt& library = by_device.try_emplace(context.device.device_index, entries).first->second;
  if (library.handle == nullptr) {
    const RelaxedCapture relaxed;
    cublasLtHandle_t handle = nullptr;
    library.check(library.create(&handle), "start");
    library.handle = handle;
  }
  return library;
}

}  // namespace serrate::cuda
