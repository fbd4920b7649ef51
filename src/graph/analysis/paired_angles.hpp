// Exporters give rotary embedding a sine and a cosine for each channel, where its kernel takes one for each pair.
#pragma once

#include "graph/rewrite/pattern.hpp"

namespace serrate::graph {

// The table with one column for each pair, or nothing unless both channels of every pair are proved to be equal. Of
// 2n columns, pair i is i and i + n, or 2i and 2i + 1 if `interleaved`.
std::optional<Pattern> one_of_each_pair(Value& table, bool interleaved);

}  // namespace serrate::graph
