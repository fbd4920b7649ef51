// The C boundary: handles, the exception guard and versioned structs. It translates and does nothing else.
#pragma once

#include <cstring>
#include <memory>
#include <new>
#include <string>

#include "core/require.hpp"
#include "runtime/context.hpp"

struct serrate_error {
  int32_t code;
  std::string message;
  std::string refused_layout;
};

struct serrate_context {
  std::shared_ptr<const serrate::Context> shared;
};

namespace serrate {

// Turns the exception in flight into an owned error whose message starts with the entry's name.
serrate_error* current_error(const char* entry) noexcept;

template <class Body>
serrate_error* guarded(const char* entry, Body&& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return current_error(entry);
  }
}

template <class T>
T& deref(T* pointer, const char* name) {
  if (pointer == nullptr) fail(SERRATE_ERROR_INVALID_ARGUMENT, "{} is null", name);
  return *pointer;
}

// Guards `body(context)`, with the context's device selected.
template <class Body>
serrate_error* on_device(const char* entry, serrate_context* handle, Body&& body) noexcept {
  return guarded(entry, [&] {
    const Context& context = *deref(handle, "context").shared;
    const DeviceScope scope(context);
    body(context);
  });
}

// The same, for work on a stream of the caller's.
template <class Body>
serrate_error* on_stream(const char* entry, serrate_context* handle, void* stream, Body&& body) noexcept {
  return guarded(entry, [&] {
    const Context& context = *deref(handle, "context").shared;
    const DeviceScope scope(context, stream);
    body(context);
  });
}

// The struct_size of a caller's struct, checked to be a plausible size.
size_t versioned_size(const void* caller, const char* name);
void require_zero_tail(const void* caller, size_t known, size_t given, const char* name);

// Copies a caller's struct, which may come from an older or a newer header.
template <class Struct>
Struct read_versioned(const Struct* caller, const char* name) {
  const size_t given = versioned_size(caller, name);
  require_zero_tail(caller, sizeof(Struct), given, name);
  const size_t known = lesser(given, sizeof(Struct));
  Struct copy;
  std::memcpy(&copy, caller, known);
  std::memset(reinterpret_cast<char*>(&copy) + known, 0, sizeof copy - known);
  if constexpr (requires { copy.reserved; }) {
    require_supported(copy.reserved == 0, "reserved is {}; it must be 0", copy.reserved);
  }
  return copy;
}

// Fills as much of a caller's struct as it has, and zeroes the fields that this version does not know.
template <class Struct>
void write_versioned(Struct* caller, const char* name, Struct value) {
  const size_t given = versioned_size(caller, name);
  value.struct_size = static_cast<int64_t>(given);
  std::memset(caller, 0, given);
  std::memcpy(caller, &value, lesser(given, sizeof value));
}

}  // namespace serrate
