#pragma once

namespace serrate::cuda {

// What one thread moves with one instruction.
inline constexpr int kPacketBytes = 16;

}  // namespace serrate::cuda
