#include "text/tokenizer/pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <memory>

#include "core/fork.hpp"
#include "core/require.hpp"
#include "text/tokenizer/unicode.hpp"

namespace serrate::text {
namespace {

// PCRE2 may know no more than Unicode 14. It is shown a newer character as an old one of its category and length.
constexpr char32_t kStandIns[][2] = {
    {0x2C00, 0x10400},  // Lu
    {0x2C30, 0x10428},  // Ll
    {0xA015, 0x16B40},  // Lm
    {0xA000, 0x10000},  // Lo
    {0xFE20, 0x101FD},  // Mn
    {0xA823, 0x11000},  // Mc
    {0xA620, 0x104A0},  // Nd
    {0xA830, 0x10107},  // N
    {0xA60D, 0x10100},  // P
    {0xA490, 0x10137},  // S
};

// Empty if the text needs no stand-in.
std::string with_stand_ins(std::string_view text) {
  std::string result;
  if (is_ascii(text)) return result;
  for (size_t at = 0; at < text.size();) {
    const size_t begin = at;
    const char32_t point = next_point(text, at);
    const int category = properties_of(point) >> kNewCategoryShift;
    // PCRE2 alone still counts the Mongolian vowel separator as a space.
    if (category == 0 && point != U'\u180E') continue;
    if (result.empty()) result = text;
    std::string stand_in;
    append(stand_in, category == 0 ? U'\u200E' : kStandIns[category - 1][point > 0xFFFF ? 1 : 0]);
    result.replace(begin, stand_in.size(), stand_in);
  }
  return result;
}

std::string error_text(int code) {
  PCRE2_UCHAR text[128] = {};
  pcre2_get_error_message(code, text, sizeof text);
  return reinterpret_cast<const char*>(text);
}

void find_matches(const pcre2_code* code, std::string_view text, const OnMatch& on_match) {
  const std::string replaced = with_stand_ins(text);
  if (!replaced.empty()) text = replaced;
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(pcre2_match_data_create(1, nullptr),
                                                                                  pcre2_match_data_free);
  if (match == nullptr) throw std::bad_alloc();
  const PCRE2_SIZE* const bounds = pcre2_get_ovector_pointer(match.get());
  for (size_t at = 0, last_end = SIZE_MAX; at <= text.size();) {
    const int result = pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), at, PCRE2_NO_UTF_CHECK,
                                   match.get(), nullptr);
    if (result == PCRE2_ERROR_NOMATCH) return;
    if (result < 0) fail(SERRATE_ERROR_UNSUPPORTED, "the tokenizer's pattern gave up on it: {}", error_text(result));
    // An empty match right after another does not count.
    if (bounds[1] != last_end) on_match(bounds[0], bounds[1]);
    at = last_end = bounds[1];
    if (bounds[0] == at) at += at < text.size() ? character_bytes(text[at]) : 1;
  }
}

// PCRE2 has a lock for its executable memory, which a fork must not copy while it is held.
Mutex jit_mutex;

// Returns nothing for an expression that does not compile.
Pattern compile(std::string_view expression, int& error) {
  PCRE2_SIZE offset = 0;
  pcre2_code* const compiled =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(expression.data()), expression.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr);
  if (error == PCRE2_ERROR_HEAP_FAILED) throw std::bad_alloc();
  if (compiled == nullptr) return nullptr;
  const std::shared_ptr<pcre2_code> code(compiled, [](pcre2_code* freed) {
    const std::scoped_lock lock(jit_mutex);
    pcre2_code_free(freed);
  });
  {
    const std::scoped_lock lock(jit_mutex);
    pcre2_jit_compile(compiled, PCRE2_JIT_COMPLETE);  // Where that is not allowed, PCRE2 interprets.
  }
  return [code](std::string_view text, const OnMatch& on_match) { find_matches(code.get(), text, on_match); };
}

Pattern read_expression(const Setting& setting) {
  // The first branch steps over plain escapes. PCRE2 reads each of the others otherwise than Oniguruma does.
  constexpr std::string_view kDiffers =
      R"(\\(?:[pPx]\{[^}]*\}|[^wWbBhHvVXK])(*SKIP)(*FAIL)|\\.|&&|\[:|\d,?\}\+|\{,|\(\*|\(\?[a-z-]*m)";
  const std::string& expression = setting.text();
  own_pattern(kDiffers)(expression, [&](size_t begin, size_t end) {
    setting.refuse(
        fmt::format("has '{}', which serrate does not take in a pattern", expression.substr(begin, end - begin)));
  });
  int error = 0;
  Pattern pattern = compile(expression, error);
  if (!pattern) setting.refuse("is not a pattern that serrate reads: " + error_text(error));
  return pattern;
}

}  // namespace

Pattern own_pattern(std::string_view expression) {
  int error = 0;
  Pattern pattern = compile(expression, error);
  if (!pattern) fail(SERRATE_ERROR_INTERNAL, "PCRE2 refused '{}': {}", expression, error_text(error));
  return pattern;
}

Pattern read_pattern(const Setting& setting) {
  setting.allow_only({"String", "Regex"});
  if (setting["Regex"]) return read_expression(setting["Regex"]);
  const std::string& sought = setting["String"].text();
  if (sought.empty()) setting["String"].refuse("is empty");
  return [sought](std::string_view text, const OnMatch& on_match) {
    for (size_t at = 0; (at = text.find(sought, at)) != std::string_view::npos; at += sought.size()) {
      on_match(at, at + sought.size());
    }
  };
}

}  // namespace serrate::text
