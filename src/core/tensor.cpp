#include "core/tensor.hpp"

#include <algorithm>

#include "core/layout_error.hpp"

namespace serrate {
namespace {

// Leaves room for back ends to multiply a size by a small factor without overflow.
constexpr int64_t kMaxExtent = int64_t{1} << 56;

std::string list_text(std::span<const int64_t> values) {
  std::string text = "[";
  for (const int64_t value : values) text += (text.size() > 1 ? ", " : "") + std::to_string(value);
  return text + "]";
}

// The bytes that a tensor can touch within each `period`, counted from its first element.
int64_t span_within(const Tensor& tensor, int64_t period) {
  const int64_t element = size_of(tensor.dtype());
  int64_t span = element;
  for (int axis = 0; axis < tensor.rank(); ++axis)
    span += (tensor.size(axis) - 1) * (tensor.stride(axis) * element % period);
  return span;
}

bool interleave_apart(const Tensor& a, const Tensor& b) {
  for (int axis = 0; axis < a.rank(); ++axis) {
    const int64_t period = a.stride(axis) * size_of(a.dtype());
    if (period == 0) continue;
    const int64_t shift = ((b.raw().address - a.raw().address) % period + period) % period;
    if (span_within(a, period) <= shift && shift + span_within(b, period) <= period) return true;
  }
  return false;
}

}  // namespace

Tensor::Tensor(const serrate_tensor& raw, const char* name) : raw_(raw), name_(name) {
  if (raw.dtype == SERRATE_DTYPE_NONE) {
    // Part by part, since clearing the whole takes a string instruction, whose start shows in a call's host time.
    raw_.address = raw_.device_type = raw_.device_index = raw_.rank = 0;
    std::ranges::fill(raw_.shape, 0);
    std::ranges::fill(raw_.strides, 0);
    return;
  }
  const int element = size_of(dtype());
  require(element > 0, "{} has dtype {}, which is no SERRATE_DTYPE_ value", name, raw.dtype);
  require(raw.rank >= 0 && raw.rank <= SERRATE_MAX_RANK, "{} has rank {}; it must be 0 to {}", name, raw.rank,
          SERRATE_MAX_RANK);
  require(raw.address >= 0 && raw.address < kMaxExtent * 64, "{} has address {:#x}, which is no memory of a process",
          name, static_cast<uint64_t>(raw.address));
  if (raw.address % element != 0) [[unlikely]] {
    throw LayoutError(
        SERRATE_ERROR_INVALID_ARGUMENT, name,
        fmt::format("has address {:#x}; {} needs a multiple of {}", raw.address, name_of(dtype()), element));
  }
  int64_t product = 1;
  int64_t span = 1;
  bool empty = false;
  for (int axis = 0; axis < raw.rank; ++axis) {
    const int64_t size = raw.shape[axis];
    require(size >= 0, "{} has size {} on axis {}; sizes must not be negative", name, size, axis);
    empty |= size == 0;
    if (size <= 1) {
      raw_.strides[axis] = 0;
      continue;
    }
    require_layout(raw.strides[axis] >= 0, name, "has stride {} on axis {}; strides must not be negative",
                   raw.strides[axis], axis);
    int64_t reach = 0;
    const bool overflows =
        __builtin_mul_overflow(product, size, &product) || __builtin_mul_overflow(size - 1, raw.strides[axis], &reach);
    require(!overflows && product < kMaxExtent && reach < kMaxExtent - span,
            "{} has size {} and stride {} on axis {}; a tensor must span fewer than 2^56 elements", name, size,
            raw.strides[axis], axis);
    span += reach;
  }
  elements_ = empty ? 0 : product;
  span_bytes_ = empty ? 0 : span * element;
}

int Tensor::gapless_rank() const {
  int64_t expected = 1;
  for (int axis = rank() - 1; axis >= 0 && elements_ > 0; --axis) {
    if (size(axis) > 1 && stride(axis) != expected) return rank() - 1 - axis;
    expected *= size(axis);
  }
  return rank();
}

std::string Tensor::shape_text() const { return list_text({raw_.shape, static_cast<size_t>(rank())}); }

const Tensor& Tensor::require_present() const {
  require(static_cast<bool>(*this), "{} is absent (its dtype is 0); it is required", name_);
  return *this;
}

const Tensor& Tensor::require_dtype(std::initializer_list<DType> allowed) const {
  if (std::find(allowed.begin(), allowed.end(), dtype()) != allowed.end()) return *this;
  require_present();
  std::string names;
  for (const DType* type = allowed.begin(); type != allowed.end(); ++type) {
    if (std::find(allowed.begin(), type, *type) == type)
      names += (names.empty() ? "" : " or ") + std::string(name_of(*type));
  }
  fail(SERRATE_ERROR_INVALID_ARGUMENT, "{} is {}; it must be {}", name_, name_of(dtype()), names);
}

const Tensor& Tensor::require_rank(int least, int most, const char* meaning) const {
  require_present();
  if (rank() >= least && rank() <= most) return *this;
  fail(SERRATE_ERROR_INVALID_ARGUMENT, "{} has shape {}; it must be {}", name_, shape_text(), meaning);
}

const Tensor& Tensor::require_shape(std::span<const int64_t> shape, const char* meaning) const {
  require_present();
  if (std::equal(shape.begin(), shape.end(), raw_.shape, raw_.shape + rank())) return *this;
  fail(SERRATE_ERROR_INVALID_ARGUMENT, "{} has shape {}; it must be {} = {}", name_, shape_text(), meaning,
       list_text(shape));
}

const Tensor& Tensor::require_contiguous_rows() const {
  if (rank() == 0 || elements_ == 0 || size(-1) == 1) return *this;
  require_layout(stride(-1) == 1, name_, "has stride {} on its last axis; that axis must be contiguous", stride(-1));
  return *this;
}

bool overlaps_itself(const Tensor& tensor) {
  if (tensor.elements() == 0) return false;
  // No two elements meet if each axis steps over everything that the axes of smaller stride reach.
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.size(axis) == 1) continue;
    int64_t reach = 0;
    for (int other = 0; other < tensor.rank(); ++other) {
      if (other != axis && tensor.stride(other) <= tensor.stride(axis)) {
        reach += (tensor.size(other) - 1) * tensor.stride(other);
      }
    }
    if (reach >= tensor.stride(axis)) return true;
  }
  return false;
}

bool overlap(const Tensor& a, const Tensor& b) {
  if (a.span_bytes() == 0 || b.span_bytes() == 0) return false;
  const int64_t distance = b.raw().address - a.raw().address;
  if (distance >= a.span_bytes() || -distance >= b.span_bytes()) return false;
  return !interleave_apart(a, b) && !interleave_apart(b, a);
}

bool same_view(const Tensor& a, const Tensor& b) {
  return a.data() == b.data() && a.dtype() == b.dtype() && a.rank() == b.rank() &&
         std::equal(a.raw().shape, a.raw().shape + a.rank(), b.raw().shape) &&
         std::equal(a.raw().strides, a.raw().strides + a.rank(), b.raw().strides);
}

}  // namespace serrate
