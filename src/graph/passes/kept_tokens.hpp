// Which positions of a mask a pass keeps. Beside the real tokens, those are the ones that exactness needs.
#pragma once

#include "graph/analysis/score_bias.hpp"
#include "graph/passes/token_read.hpp"

namespace serrate::graph {

// [batch, 1], true for the rows of a mask that a proof covers: those with the token that it `needs` and, if it took
// `zero_or_one`, with no other value. Absent if that is every row.
enum class Needs { kNothing, kAnyToken, kFirstToken };
Pattern covered_rows(Value* mask, Needs needs, bool zero_or_one);

struct Keeping {
  // What a row's kept tokens must keep. Distances need the holes between them, and positions the padding before too.
  enum class Layout { kOrder, kDistances, kPositions };
  Layout layout = Layout::kOrder;
  bool zero_or_one = false;  // A row with any other value is not covered.
  // The tokens that these read are kept, padding or not. Their row is not covered if they may see padding.
  std::vector<TokenRead> reads{};
  std::optional<PaddingMask::Sight> sight{};  // Absent if no query ever does.

  bool keeps_padding() const { return layout != Layout::kOrder || zero_or_one || !reads.empty(); }
};

// [batch, 1], true for the rows that must be kept whole. Absent if there can be none.
Pattern uncovered_rows(Value* mask, const Keeping& keeping);
// [batch, length], bool. `whole` is [batch, 1], or absent.
Pattern kept_tokens(Value* mask, const Keeping& keeping, const Pattern& whole);

}  // namespace serrate::graph
