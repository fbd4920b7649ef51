#include "text/tokenizer/pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <memory>

#include "core/fork.hpp"
#include "core/require.hpp"
#include "text/tokenizer/pattern_syntax.hpp"
#include "text/tokenizer/unicode.hpp"

namespace serrate::text {
namespace {

std::string error_text(int code) {
  PCRE2_UCHAR text[128] = {};
  pcre2_get_error_message(code, text, sizeof text);
  return reinterpret_cast<const char*>(text);
}

void find_matches(const pcre2_code* code, std::string_view text, const OnMatch& on_match) {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(pcre2_match_data_create(1, nullptr),
                                                                                  pcre2_match_data_free);
  if (match == nullptr) throw std::bad_alloc();
  const PCRE2_SIZE* const bounds = pcre2_get_ovector_pointer(match.get());
  for (size_t at = 0, last_end = SIZE_MAX; at <= text.size();) {
    const auto search = [&](uint32_t options) {
      return pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), at, PCRE2_NO_UTF_CHECK | options,
                         match.get(), nullptr);
    };
    int result = search(0);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = search(PCRE2_NO_JIT);  // That backtracks on the heap.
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
Pattern compile(std::string_view body, int& error) {
  const std::string expression = fmt::format("(*LIMIT_HEAP=262144){}", body);  // In KiB.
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
  int error = 0;
  Pattern pattern = compile(translate_pattern(setting), error);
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
