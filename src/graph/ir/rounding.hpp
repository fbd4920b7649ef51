#pragma once

namespace serrate::graph {

// A float32 sum with this has no fraction, so adding it and taking it away rounds to even. The importer writes
// quantisation so, and the rules know it by this number.
inline constexpr double kRounder = 3 << 22;

}  // namespace serrate::graph
