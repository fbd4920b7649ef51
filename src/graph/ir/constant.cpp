#include "graph/ir/constant.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <limits>

#include "core/require.hpp"
#include "cpu/simd/half.hpp"

namespace serrate::graph {
namespace {

constexpr int64_t kMaxElements = int64_t{1} << 56;

// A weight has pages of its own, so that freeing it lowers the process's memory, whatever malloc would keep.
constexpr size_t kLeastMappedBytes = 1 << 17;

std::shared_ptr<void> zeros(size_t bytes) {
  if (bytes < kLeastMappedBytes) {
    if (void* memory = std::calloc(std::max<size_t>(bytes, 1), 1)) return {memory, std::free};
  } else if (void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
             pages != MAP_FAILED) {
    madvise(pages, bytes, MADV_HUGEPAGE);  // Filling small pages takes most of a load's time.
    return {pages, [bytes](void* start) { munmap(start, bytes); }};
  }
  fail(SERRATE_ERROR_OUT_OF_MEMORY, "no memory for a constant of {} bytes", bytes);
}

// Out of range, a cast is undefined. This one saturates, and gives 0 for NaN.
int64_t truncated(double value) {
  if (value >= 0x1p63) return std::numeric_limits<int64_t>::max();
  if (value <= -0x1p63) return std::numeric_limits<int64_t>::min();
  return value == value ? static_cast<int64_t>(value) : 0;  // NOLINT(misc-redundant-expression)
}

template <class T>
T& element(const void* data, int64_t index) {
  return static_cast<T*>(const_cast<void*>(data))[index];
}

void store_integer(DType dtype, void* data, int64_t index, int64_t value) {
  if (dtype == DType::kInt64) {
    element<int64_t>(data, index) = value;
  } else if (dtype == DType::kInt32) {
    element<int32_t>(data, index) = static_cast<int32_t>(value);
  } else {
    element<uint8_t>(data, index) = static_cast<uint8_t>(dtype == DType::kBool ? value != 0 : value);
  }
}

}  // namespace

int64_t count_elements(std::span<const int64_t> shape) {
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    empty |= size == 0;
    if (size < 0 || __builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count) || count > kMaxElements) {
      fail(SERRATE_ERROR_INVALID_ARGUMENT, "the shape {} {}", text_of(to_shape(shape)),
           size < 0 ? "has a negative size" : "overflows: its sizes multiply to more than 2^56");
    }
  }
  return empty ? 0 : count;
}

Constant::Constant(DType dtype, Integers shape, std::shared_ptr<const void> data)
    : dtype_(dtype), shape_(std::move(shape)), elements_(count_elements(shape_)), data_(std::move(data)) {}

Constant::Constant(DType dtype, Integers shape) : Constant(dtype, std::move(shape), nullptr) { data_ = zeros(bytes()); }

void Constant::discard(int64_t first, int64_t end) {
  const int64_t page = getpagesize();
  first += static_cast<int64_t>(-(reinterpret_cast<uintptr_t>(data()) + first) % page);
  if (data_.use_count() > 1 || end - first < page) return;
  madvise(static_cast<char*>(mutable_data()) + first, (end - first) / page * page, MADV_DONTNEED);
}

Constant Constant::scalar(DType dtype, double value) {
  Constant constant(dtype, {});
  constant.set(0, value);
  return constant;
}

Constant Constant::of_integers(DType dtype, Integers shape, std::span<const int64_t> values) {
  Constant constant(dtype, std::move(shape));
  require(std::ssize(values) == constant.elements(), "{} values cannot fill a constant of {} elements", values.size(),
          constant.elements());
  for (int64_t i = 0; i < constant.elements(); ++i) {
    if (is_float(dtype)) {
      constant.set(i, static_cast<double>(values[i]));
    } else {
      store_integer(dtype, constant.mutable_data(), i, values[i]);
    }
  }
  return constant;
}

double Constant::number(int64_t index) const {
  switch (dtype_) {
    case DType::kFloat32:
      return element<float>(data(), index);
    case DType::kFloat16:
      return static_cast<float>(element<cpu::Half>(data(), index));
    case DType::kBFloat16:
      return static_cast<float>(element<cpu::BFloat16>(data(), index));
    case DType::kFloat64:
      return element<double>(data(), index);
    default:
      return static_cast<double>(integer(index));
  }
}

int64_t Constant::integer(int64_t index) const {
  switch (dtype_) {
    case DType::kInt64:
      return element<int64_t>(data(), index);
    case DType::kInt32:
      return element<int32_t>(data(), index);
    case DType::kInt8:
      return element<int8_t>(data(), index);
    case DType::kUInt8:
      return element<uint8_t>(data(), index);
    case DType::kBool:
      return element<uint8_t>(data(), index) != 0 ? 1 : 0;
    default:
      return truncated(number(index));
  }
}

void Constant::set(int64_t index, double value) {
  switch (dtype_) {
    case DType::kFloat32:
      element<float>(data(), index) = static_cast<float>(value);
      break;
    case DType::kFloat16:
      element<cpu::Half>(data(), index) = cpu::Half(static_cast<float>(value));
      break;
    case DType::kBFloat16:
      element<cpu::BFloat16>(data(), index) = cpu::BFloat16(static_cast<float>(value));
      break;
    case DType::kFloat64:
      element<double>(data(), index) = value;
      break;
    default:
      store_integer(dtype_, mutable_data(), index, dtype_ == DType::kBool ? value != 0 : truncated(value));
  }
}

void Constant::set_integer(int64_t index, int64_t value) { store_integer(dtype_, mutable_data(), index, value); }

std::optional<double> Constant::uniform() const {
  const auto* first = static_cast<const char*>(data());
  const int size = size_of(dtype_);
  if (elements_ == 0 || std::memcmp(first, first + size, bytes() - size) != 0) return std::nullopt;
  return number(0);
}

}  // namespace serrate::graph
