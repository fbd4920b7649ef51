// A cast to a wider float loses nothing, so a cast after it can start from the original.
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {

Rule merge_casts() {
  const Pattern x = any(), wide = cast(x), y = cast(wide);
  const auto widens = [=](const Match& m) {
    return is_float(m[x]->dtype()) && is_float(m[wide]->dtype()) && size_of(m[wide]->dtype()) > size_of(m[x]->dtype());
  };
  return Rule("merge_casts")
      .match(y)
      .when(wide, widens, "the first cast may round")
      .replace(like(y, {x}))
      .allow_sharing()
      .quietly();
}

}  // namespace serrate::graph::rules
