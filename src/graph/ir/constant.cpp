#include "graph/ir/constant.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "core/math/scalar.hpp"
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

using Access = ElementAccess<cpu::Half, cpu::BFloat16>;

AnyArray array_of(const Constant& constant) { return {const_cast<void*>(constant.data()), constant.dtype()}; }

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
  for (int64_t i = 0; i < constant.elements(); ++i) constant.set_integer(i, values[i]);
  return constant;
}

double Constant::number(int64_t index) const { return Access::load<double>(array_of(*this), index); }
int64_t Constant::integer(int64_t index) const { return Access::load<int64_t>(array_of(*this), index); }
void Constant::set(int64_t index, double value) { Access::store(array_of(*this), index, value); }
void Constant::set_integer(int64_t index, int64_t value) { Access::store(array_of(*this), index, value); }

std::optional<double> Constant::uniform() const {
  const auto* first = static_cast<const char*>(data());
  const int size = size_of(dtype_);
  if (elements_ == 0 || std::memcmp(first, first + size, bytes() - size) != 0) return std::nullopt;
  return number(0);
}

}  // namespace serrate::graph
