#include "api/boundary.hpp"

#include <algorithm>

#include "core/layout_error.hpp"
#include "core/text.hpp"
#include "serrate/operation.h"

namespace serrate {
namespace {

// Handed out when not even an error can be allocated. Its text is short enough to need no allocation either.
serrate_error* out_of_memory_error() {
  static serrate_error error{SERRATE_ERROR_OUT_OF_MEMORY, "out of memory", {}};
  return &error;
}

serrate_error* make_error(int32_t code, const char* entry, std::string_view message,
                          const std::string& refused_layout = {}) {
  return new serrate_error{code, std::string(entry).append(": ").append(message), refused_layout};
}

}  // namespace

serrate_error* current_error(const char* entry) noexcept {
  try {
    try {
      throw;
    } catch (const LayoutError& error) {
      return make_error(error.code(), entry, error.what(), error.tensor());
    } catch (const Error& error) {
      return make_error(error.code(), entry, error.what());
    } catch (const std::bad_alloc&) {
      return make_error(SERRATE_ERROR_OUT_OF_MEMORY, entry, "out of host memory");
    } catch (const std::exception& error) {
      return make_error(SERRATE_ERROR_INTERNAL, entry, escaped(error.what()));
    } catch (...) {
      return make_error(SERRATE_ERROR_INTERNAL, entry, "unknown exception");
    }
  } catch (...) {
    return out_of_memory_error();
  }
}

size_t versioned_size(const void* caller, const char* name) {
  constexpr int64_t kLargest = 65536;
  const int64_t size = deref(static_cast<const int64_t*>(caller), name);
  require(size >= 8 && size <= kLargest && size % 8 == 0, "{}->struct_size is {}; set it to the struct's sizeof", name,
          size);
  return static_cast<size_t>(size);
}

void require_zero_tail(const void* caller, size_t known, size_t given, const char* name) {
  if (given <= known) return;
  const auto* bytes = static_cast<const char*>(caller);
  const char* set = std::find_if(bytes + known, bytes + given, [](char byte) { return byte != 0; });
  require_supported(set == bytes + given, "{} sets a field at byte {}; this version of the library knows only {} bytes",
                    name, set - bytes, known);
}

}  // namespace serrate

int32_t serrate_error_code(const serrate_error* error) { return error == nullptr ? int32_t{SERRATE_OK} : error->code; }

const char* serrate_error_message(const serrate_error* error) { return error == nullptr ? "" : error->message.c_str(); }

const char* serrate_error_refused_layout(const serrate_error* error) {
  return error == nullptr ? "" : error->refused_layout.c_str();
}

void serrate_error_destroy(serrate_error* error) {
  if (error != serrate::out_of_memory_error()) delete error;
}
