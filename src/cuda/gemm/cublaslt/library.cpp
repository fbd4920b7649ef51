#include "cuda/gemm/cublaslt/library.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <map>

#include "core/fork.hpp"
#include "core/require.hpp"
#include "cuda/gemm/cublaslt/library_search.hpp"
#include "cuda/runtime/contexts.hpp"
#include "cuda/runtime/relaxed_capture.hpp"

namespace serrate::cuda {
namespace {

void* open_library() {
  if (const char* path = secure_getenv("SERRATE_CUBLASLT"); path != nullptr && *path != 0) {
    if (void* library = dlopen(path, RTLD_LAZY | RTLD_LOCAL)) return library;
    fail(SERRATE_ERROR_UNAVAILABLE, "SERRATE_CUBLASLT names a cuBLASLt that cannot be opened: {}", dlerror());
  }
  const std::string name = fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR);
  constexpr bool kIs12 = CUBLAS_VER_MAJOR == 12;
  const std::string pip_folder = kIs12 ? "nvidia/cublas/lib" : fmt::format("nvidia/cu{}/lib", CUBLAS_VER_MAJOR);
  std::string failures;
  if (void* library = search_for_library(name, pip_folder, failures)) return library;
  fail(SERRATE_ERROR_UNAVAILABLE,
       "this call needs cuBLASLt. Install it (in Python, serrate[{}]), or set SERRATE_CUBLASLT to the path of {}. "
       "Tried: {}",
       kIs12 ? "cuda12" : "cuda", name, failures);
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
  static Mutex mutex;
  // Never destroyed: other threads may still be calling while the process exits.
  static auto& by_device = *new std::map<int32_t, CublasLt>;
  const std::lock_guard lock(mutex);
  CublasLt& library = by_device.try_emplace(context.device.device_index, entries).first->second;
  if (library.handle == nullptr) {
    const ContextScope scope(context.device.device_index);  // The handle outlives any green context.
    const RelaxedCapture relaxed;
    cublasLtHandle_t handle = nullptr;
    library.check(library.create(&handle), "start");
    library.handle = handle;
  }
  return library;
}

}  // namespace serrate::cuda
