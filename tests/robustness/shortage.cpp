#include "robustness/shortage.hpp"

#include <malloc.h>

#include <cerrno>
#include <cstdlib>
#include <new>

#if defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define SERRATE_KEEPS_OPERATOR_NEW
#endif
#endif

namespace robustness {
namespace {

thread_local Shortage* current = nullptr;
thread_local int64_t blocks = 0;

[[maybe_unused]] bool refuses() {
  if (current == nullptr) return false;
  const int64_t number = current->counted++;
  return current->lasts ? number >= current->first : number == current->first;
}

}  // namespace

harness::Outcome Shortage::during(const std::function<serrate_error*()>& calls) {
  counted = 0;
  current = this;
  serrate_error* error = calls();
  current = nullptr;
  return error;
}

int64_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

int64_t blocks_in_use() { return blocks; }

}  // namespace robustness

#ifdef SERRATE_KEEPS_OPERATOR_NEW

const bool robustness::kCanRefuseAllocations = false;

#else

const bool robustness::kCanRefuseAllocations = true;

void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  void* memory = robustness::refuses() ? nullptr : std::malloc(bytes > 0 ? bytes : 1);
  if (memory != nullptr) ++robustness::blocks;
  return memory;
}

void* operator new(size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept {
  if (memory != nullptr) --robustness::blocks;
  std::free(memory);
}

void operator delete(void* memory, size_t /*bytes*/) noexcept { operator delete(memory); }

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int posix_memalign(void** memory, size_t alignment, size_t bytes) noexcept {
  void* found = robustness::refuses() ? nullptr : memalign(alignment, bytes);
  if (found == nullptr) return ENOMEM;
  *memory = found;
  return 0;
}

#endif
