// Of two reshapes in a row, only the last matters.
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {

Rule merge_reshapes() {
  const Pattern x = any(), y = reshape(reshape(x));
  return Rule("merge_reshapes").match(y).replace(like(y, {x})).allow_sharing().quietly();
}

}  // namespace serrate::graph::rules
