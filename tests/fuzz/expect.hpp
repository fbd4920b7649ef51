// What every fuzzer demands of an outcome. Aborting makes libFuzzer save the input.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "core/utf8.hpp"
#include "serrate/core.h"

namespace fuzz {

inline void expect(bool holds, const char* rule, std::string_view detail = "") {
  if (holds) return;
  std::fprintf(stderr, "broken rule: %s\n%.*s\n", rule, static_cast<int>(detail.size()), detail.data());
  std::abort();
}

inline void expect_utf8(std::string_view text) {
  expect(serrate::utf8_prefix_bytes(text) == text.size(), "the library's text is UTF-8", text);
}

// Frees the error and returns its code. No input, however bad, excuses an internal error.
inline int32_t code_of(serrate_error* error) {
  static const bool prints = std::getenv("SERRATE_FUZZ_PRINT") != nullptr;
  if (error == nullptr) return SERRATE_OK;
  const int32_t code = serrate_error_code(error);
  const std::string_view message = serrate_error_message(error);
  if (prints) std::fprintf(stderr, "error %d: %s\n", code, message.data());
  expect(code > SERRATE_OK && code < SERRATE_ERROR_INTERNAL, "bad input is refused by a check", message);
  expect(message.starts_with("serrate_") && !message.ends_with(": "), "a message gives its entry and cause", message);
  expect_utf8(message);
  serrate_error_destroy(error);
  return code;
}

inline bool succeeds(serrate_error* error) { return code_of(error) == SERRATE_OK; }

// One thread, so that an input always takes the same way.
inline serrate_context* cpu_context() {
  static serrate_context* const context = [] {
    serrate_context_options options{};
    options.struct_size = sizeof options;
    options.device_type = SERRATE_DEVICE_CPU;
    options.threads = 1;
    serrate_context* made = nullptr;
    expect(succeeds(serrate_context_create(&options, &made)), "a CPU context can be made");
    return made;
  }();
  return context;
}

}  // namespace fuzz
