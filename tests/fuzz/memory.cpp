#include "memory.hpp"

#include <algorithm>
#include <cstring>

namespace fuzz {

int64_t element_bytes(int32_t dtype) {
  constexpr int64_t kBytes[] = {0, 4, 2, 2, 8, 4, 8, 1, 1, 1, 1};
  return dtype >= 0 && dtype < std::ssize(kBytes) ? kBytes[dtype] : 0;
}

bool is_float(int32_t dtype) { return dtype >= SERRATE_DTYPE_FLOAT32 && dtype <= SERRATE_DTYPE_FLOAT64; }

std::optional<int64_t> small_count(const serrate_tensor& tensor) {
  if (element_bytes(tensor.dtype) == 0 || tensor.rank < 0 || tensor.rank > SERRATE_MAX_RANK) return {};
  int64_t count = 1;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] < 0) return {};
    count = std::min(count * std::min(tensor.shape[axis], kMostElements + 1), kMostElements + 1);
  }
  return count <= kMostElements ? std::optional(count) : std::nullopt;
}

std::optional<int64_t> small_span(const serrate_tensor& tensor) {
  const std::optional<int64_t> count = small_count(tensor);
  if (count.value_or(0) == 0) return count;
  int64_t span = 1;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] == 1) continue;
    if (tensor.strides[axis] < 0 || tensor.strides[axis] > 16 * kMostElements) return {};
    span += (tensor.shape[axis] - 1) * tensor.strides[axis];
  }
  return span <= 16 * kMostElements ? std::optional(span * element_bytes(tensor.dtype)) : std::nullopt;
}

void write_integers(const serrate_tensor& tensor, const std::vector<int64_t>& values) {
  const int64_t bytes = element_bytes(tensor.dtype), count = *small_count(tensor);
  for (int64_t index = 0; index < count && !values.empty(); ++index) {
    int64_t offset = 0, rest = index;
    for (int axis = tensor.rank; axis-- > 0; rest /= tensor.shape[axis]) {
      offset += rest % tensor.shape[axis] * tensor.strides[axis];
    }
    std::memcpy(reinterpret_cast<char*>(tensor.address) + offset * bytes, &values[index % values.size()], bytes);
  }
}

[[clang::no_sanitize("address", "undefined", "coverage")]] void write_noise(char* memory, int64_t bytes, int32_t dtype,
                                                                            bool any_bits) {
  // Of each float type in turn, the second byte from the top needs these bits, for an exponent near zero.
  constexpr uint8_t kTop[] = {0, 0x3F, 0x3B, 0x3F, 0x3F}, kSecond[] = {0, 0, 0, 0, 0xE0};
  uint32_t state = 1;
  for (int64_t at = 0; at < bytes; ++at) {
    state = state * 1664525 + 1013904223;
    memory[at] = static_cast<char>(state >> 24);
  }
  if (any_bits || !is_float(dtype)) return;
  const int64_t step = element_bytes(dtype);
  for (int64_t top = step - 1; top < bytes; top += step) {
    memory[top] = static_cast<char>((memory[top] & 0x80) | kTop[dtype]);
    memory[top - 1] = static_cast<char>(memory[top - 1] | kSecond[dtype]);
  }
}

char* Memory::allocate(int64_t bytes, int64_t shift) {
  return blocks_.emplace_back(std::make_unique<char[]>(bytes + shift)).get() + shift;
}

}  // namespace fuzz
