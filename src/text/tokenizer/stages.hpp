#pragma once

#include <functional>
#include <string_view>

#include "core/settings.hpp"

namespace serrate::text {

// Calls visit(stage) for a normaliser, pre-tokenizer or post-processor, or for each one that its Sequences hold in
// `list`. Null has none.
inline void for_each_stage(const Setting& root, std::string_view list,
                           const std::function<void(const Setting&)>& visit) {
  constexpr int kMostStages = 64;
  int count = 0;
  const std::function<void(const Setting&)> walk = [&](const Setting& stage) {
    if (++count > kMostStages) root.refuse("has more than 64 stages");
    if (stage["type"].text() != "Sequence") return visit(stage);
    stage.allow_only({"type", list});
    stage[list].for_each_item(walk);
  };
  if (root) walk(root);
}

}  // namespace serrate::text
