#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

namespace serrate::cpu {

// From this size on, malloc gives a result new pages, and a fault for each costs more than a light kernel's own work.
inline constexpr int64_t kFreshResultBytes = int64_t{32} << 20;
// Enough to hide the system call, and so little that the cleared pages are still in the cache when they are written.
inline constexpr int64_t kPopulatedBytes = int64_t{256} << 10;

// Takes the page faults of writing this whole range, in one system call. It changes no byte and no setting, and does
// nothing where the kernel (before Linux 5.14) or the kind of memory does not allow it.
inline void populate_pages(void* first, int64_t bytes) {
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, which older headers lack.
  const auto before = static_cast<int64_t>(reinterpret_cast<uintptr_t>(first) % getpagesize());
  madvise(static_cast<char*>(first) - before, before + bytes, kPopulateWrite);
}

}  // namespace serrate::cpu
