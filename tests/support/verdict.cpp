#include "support/verdict.hpp"

#include <cstdarg>
#include <cstdio>
#include <stdexcept>

namespace harness {

doctest::String toString(const Verdict& verdict) { return verdict ? "holds" : verdict.problem.c_str(); }

Outcome::Outcome(serrate_error* error) : code(serrate_error_code(error)), message(serrate_error_message(error)) {
  serrate_error_destroy(error);
}

Verdict succeeds(const Outcome& outcome) {
  if (outcome.code == SERRATE_OK) return {};
  return {text("error %d: %s", outcome.code, outcome.message.c_str())};
}

Verdict fails_with(const Outcome& outcome, int32_t code, const std::string& part) {
  if (outcome.code == code && outcome.message.find(part) != std::string::npos) return {};
  return {text("wanted error %d with \"%s\"; found %s", code, part.c_str(),
               outcome.code == SERRATE_OK ? "success" : succeeds(outcome).problem.c_str())};
}

void must(const Outcome& outcome) {
  if (outcome.code != SERRATE_OK) throw std::runtime_error(outcome.message);
}

std::string text(const char* format, ...) {
  char buffer[2048];
  va_list values;
  va_start(values, format);
  std::vsnprintf(buffer, sizeof buffer, format, values);
  va_end(values);
  return buffer;
}

}  // namespace harness
