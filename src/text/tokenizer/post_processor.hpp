// Puts the special tokens around a text or a pair, and gives each token its type.
#pragma once

#include <vector>

#include "text/tokenizer/subword_model.hpp"

namespace serrate::text {

struct Template {
  static constexpr int32_t kFirstText = -1;
  static constexpr int32_t kSecondText = -2;

  struct Item {
    int32_t id;  // Of a special token, or one of the two above.
    int32_t type;
  };

  std::vector<Item> items;

  size_t special_tokens() const;
};

struct PostProcessor {
  explicit PostProcessor(const Setting& setting);

  Template single{{{Template::kFirstText, 0}}};
  Template pair{{{Template::kFirstText, 0}, {Template::kSecondText, 1}}};
};

}  // namespace serrate::text
