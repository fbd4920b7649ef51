// Tensors whose memory ends exactly where they claim to, so that AddressSanitizer sees any access beyond.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "serrate/core.h"

namespace fuzz {

// More would only make calls slow.
inline constexpr int64_t kMostElements = 1 << 14;

// 0 for what is no type.
int64_t element_bytes(int32_t dtype);
bool is_float(int32_t dtype);

// The count of elements; nothing if the description is malformed, or has more than kMostElements.
std::optional<int64_t> small_count(const serrate_tensor& tensor);
// From the first byte to just past the last; nothing if there is no small count, or the strides reach too far.
std::optional<int64_t> small_span(const serrate_tensor& tensor);

// Sets the elements of a tensor that has memory, in row-major order. Integers wrap to the tensor's type.
void write_integers(const serrate_tensor& tensor, const std::vector<int64_t>& values);
// Fills memory with numbers of magnitude 0.5 to 2. With `any_bits`, NaN, infinities and extremes come too.
void write_noise(char* memory, int64_t bytes, int32_t dtype, bool any_bits);

class Memory {
 public:
  // Zeroed. The bytes start `shift` bytes into their allocation.
  char* allocate(int64_t bytes, int64_t shift = 0);

 private:
  std::vector<std::unique_ptr<char[]>> blocks_;
};

}  // namespace fuzz
