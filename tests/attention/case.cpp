#include "attention/case.hpp"

#include <cmath>

#include "support/verdict.hpp"

namespace attention_tests {
namespace {

constexpr const char* kStorages[] = {"packed", "packed+lengths", "padded", "undivided"};
constexpr const char* kMemories[] = {"dense",        "heads-first", "tokens-first", "fused",
                                     "aligned-gaps", "odd-gaps",    "misaligned",   "one-misaligned"};
constexpr const char* kFills[] = {"none", "normal", "-inf", "-1e4", "lowest", "bool"};
constexpr const char* kPlacements[] = {"aligned", "tight", "odd", "transposed"};

std::string term_text(const char* name, const Term& term) {
  if (!term) return "";
  return text(" %s=(%s [%s]%s %s%s)", name, kFills[static_cast<int>(term.fill)], term.axes,
              term.is_float32 ? " float32" : "", kPlacements[static_cast<int>(term.placement)],
              term.is_banded ? " banded" : "");
}

std::string number_text(const char* name, double value, double usual = 0) {
  return value == usual ? "" : text(" %s=%g", name, value);
}

std::string count_text(const char* name, int64_t value) { return number_text(name, static_cast<double>(value)); }

std::string sizes_text(const char* name, const Sizes& sizes) {
  return sizes.empty() ? "" : text(" %s=%s", name, list_text(sizes).c_str());
}

}  // namespace

double Case::rounded_scale() const {
  return static_cast<float>(scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(dim)));
}

std::string describe(const Case& c) {
  std::string line =
      text("%s heads=%ld/%ld dim=%ld/%ld %s/%s %s %s seed=%lu", dtype_name(c.dtype), c.heads, c.key_heads(), c.dim,
           c.out_dim(), kStorages[static_cast<int>(c.q_storage)], kStorages[static_cast<int>(c.kv_storage)],
           kMemories[static_cast<int>(c.memory)], dtype_name(c.index_dtype), c.seed);
  line += sizes_text("queries", c.queries) + sizes_text("keys", c.keys) + sizes_text("spoiled", c.spoiled);
  line += count_text("first_offset", c.first_offset) + count_text("spare_rows", c.spare_rows) +
          count_text("capacity", c.capacity) + count_text("left_span", c.left_span) +
          count_text("right_span", c.right_span) + count_text("pre_cache", c.pre_cache);
  line += number_text("scale", c.scale) + number_text("softcap", c.softcap) +
          number_text("q_deviation", c.q_deviation, 1) + text(" padding=%g", c.padding);
  line += term_text("bias", c.bias) + term_text("block_bias", c.block_bias) +
          term_text("relative_bias", c.relative_bias) + count_text("radius", c.relative_bias ? c.radius : 0) +
          term_text("alibi", c.alibi) + term_text("sinks", c.sinks);
  line += number_text("dropout", c.dropout.rate);
  if (c.dropout.downscales) line += " downscales";
  if (c.dropout.is_inference) line += " inference";
  if (c.dropout.has_state) line += " dropout_state";
  if (c.causal) line += " causal";
  if (c.top_left) line += " top_left";
  if (!c.lse) line += " no_lse";
  if (c.batch_invariant) line += " batch_invariant";
  if (c.allow_tf32) line += " allow_tf32";
  if (c.paddle) line += " paddle";
  return line;
}

}  // namespace attention_tests
