#include "support/run.hpp"

#include <dlfcn.h>

#include <stdexcept>

#include "serrate/memory.h"

namespace harness {
namespace {

thread_local CallObserver::Visit observer;

// Bytes of 0xFF at the worst alignment, which stay on the device: cuBLASLt alone asks for 32 MiB. Without guards they
// are left unset, so that a memory checker sees what is read before it is written.
class Workspace {
 public:
  Workspace(const Backend& backend, int64_t bytes)
      : backend_(backend), bytes_(bytes), memory_(allocate(backend, before_ + bytes + guard_bytes())) {
    if (guard_bytes() == 0) return;
    must(serrate_fill(backend.context, memory_.get(), kGuard, before_, backend.stream));
    must(serrate_fill(backend.context, data(), 0xFF, bytes, backend.stream));
    must(serrate_fill(backend.context, data() + bytes, kGuard, guard_bytes(), backend.stream));
  }

  char* data() const { return memory_.get() + before_; }

  Verdict guards_intact() const {
    if (guard_bytes() == 0 || (holds_guard(memory_.get(), before_) && holds_guard(data() + bytes_, guard_bytes()))) {
      return {};
    }
    return {text("%s: a byte outside the workspace of %ld bytes was changed", backend_.name.c_str(), bytes_)};
  }

 private:
  static constexpr char kGuard = 0x5A;

  bool holds_guard(const char* first, int64_t bytes) const {
    std::string copy(static_cast<size_t>(bytes), 0);
    must(serrate_copy_to_host(backend_.context, copy.data(), first, bytes, backend_.stream));
    return copy.find_first_not_of(kGuard) == std::string::npos;
  }

  const Backend& backend_;
  int64_t before_ = guard_bytes() + 1;
  int64_t bytes_;
  std::shared_ptr<char> memory_;
};

}  // namespace

std::string Invocation::name() const {
  Dl_info info{};
  if (dladdr(reinterpret_cast<void*>(operation_), &info) == 0 || info.dli_sname == nullptr) {
    throw std::logic_error("the operation is no entry of the library");
  }
  return info.dli_sname + std::strlen("serrate_");
}

serrate_tensor Invocation::tensor_at(size_t offset) const {
  serrate_tensor tensor;
  std::memcpy(&tensor, &args_.at(offset / sizeof(int64_t)), sizeof tensor);
  return tensor;
}

Invocation Invocation::with_tensor_at(size_t offset, const serrate_tensor& tensor) const {
  Invocation changed = *this;
  std::memcpy(&changed.args_.at(offset / sizeof(int64_t)), &tensor, sizeof tensor);
  return changed;
}

serrate_error* Invocation::workspace_size(const Backend& backend, int64_t* bytes) const {
  return call_query_(query_, backend.context, args_.data(), bytes);
}

serrate_error* Invocation::enqueue(const Backend& backend, void* workspace, int64_t bytes) const {
  return call_operation_(operation_, backend.context, args_.data(), workspace, bytes, backend.stream);
}

Outcome Invocation::complete(const Backend& backend) const {
  int64_t bytes = -1;
  if (serrate_error* error = workspace_size(backend, &bytes)) return error;
  const Workspace workspace(backend, bytes);
  Outcome outcome = enqueue(backend, workspace.data(), bytes);
  if (outcome.code == SERRATE_OK) outcome = finish(backend);
  if (outcome.code != SERRATE_ERROR_DEVICE) CHECK(workspace.guards_intact());
  return outcome;
}

CallObserver::CallObserver(Visit visit) { observer = std::move(visit); }

CallObserver::~CallObserver() { observer = nullptr; }

Outcome run(const Backend& backend, const Invocation& invocation) {
  if (observer) observer(backend, invocation);
  return invocation.complete(backend);
}

}  // namespace harness
