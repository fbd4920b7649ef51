#include "graph/analysis/window.hpp"

#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {

// A bias that hides the keys beyond a distance, or all later ones, becomes the kernel's window and one row of keys.
Rule window_mask(bool trusts_masks) {
  const Pattern q = any(), k = any(), v = any(), bias = any(), relative = or_absent(any());
  const Pattern attend = op(Op::kAttention, {q, k, v, bias, relative});
  const auto has_rows = [=](const Match& m) { return m[bias]->rank() >= 2 && m[bias]->size(-2) != 1; };
  const auto is_window = [=](const Match& m) { return find_window(m.node(attend), trusts_masks).has_value(); };
  const Pattern windowed = computed([=](const Match& m) {
    const Window window = *find_window(m.node(attend), trusts_masks);
    const bool is_causal = window.right_span == 1;
    const Pattern node = like(attend, {q, k, v, window.key_bias, relative})
                             .with("causal", int64_t{is_causal})
                             .with("left_span", window.left_span)
                             .with("right_span", is_causal ? 0 : window.right_span);
    return window.averages_keyless ? node.with("averages_keyless", int64_t{1}) : node;
  });
  return Rule("window_mask")
      .match(attend)
      .when(bias, has_rows, "the bias has one row already")
      .when(bias, is_window, "the bias is not a window over one row of keys")
      .replace(windowed)
      .quietly();
}

}  // namespace serrate::graph::rules
