#include "cuda/runtime/ranges.hpp"

#include <nvtx3/nvToolsExt.h>

namespace serrate::cuda {

void push_range(const char* name) noexcept { nvtxRangePushA(name); }
void pop_range() noexcept { nvtxRangePop(); }

}  // namespace serrate::cuda
