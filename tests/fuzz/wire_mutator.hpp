// Mutates protobuf messages field by field. Changing raw bytes breaks the lengths of the enclosing messages, so it
// seldom gets past the reader.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace fuzz {

// `message` with one field changed, dropped or repeated, or with one grafted on from the same place in `donor`.
// Empty if `message` is not protobuf.
std::string mutate_message(std::string_view message, std::string_view donor, unsigned seed);

// The value of an integer field at the top of a message; 0 if there is none.
uint64_t top_integer(std::string_view message, uint32_t tag);

}  // namespace fuzz
