#include "graph/executor/view.hpp"

#include "core/arena.hpp"
#include "core/require.hpp"
#include "graph/ir/constant.hpp"

namespace serrate::graph {
namespace {

// Stands for a null address, to which kernels could not add strides. Such a view is empty, or only measured.
alignas(Arena::kAlignment) char no_memory[Arena::kAlignment];

}  // namespace

std::string text_of(const Integers& sizes) { return text_of(to_shape(sizes)); }

View View::dense(void* data, DType dtype, Integers shape) {
  count_elements(shape);
  Integers strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) {
    strides[axis - 2] = strides[axis - 1] * greater<int64_t>(shape[axis - 1], 1);
  }
  return {data ? static_cast<char*>(data) : no_memory, dtype, std::move(shape), std::move(strides), nullptr};
}

int64_t View::elements() const { return count_elements(shape); }

bool View::is_dense() const {
  int64_t expected = 1;
  for (int axis = rank() - 1; axis >= 0; expected *= shape[axis--]) {
    if (shape[axis] != 1 && strides[axis] != expected) return elements() == 0;
  }
  return true;
}

serrate_tensor View::tensor() const {
  if (!*this) return {};
  serrate_tensor raw = serrate_dense_tensor(data, static_cast<int32_t>(dtype), rank(), shape.data());
  std::copy(strides.begin(), strides.end(), raw.strides);
  return raw;
}

std::optional<View> View::reshaped(Integers sizes) const {
  if (count_elements(sizes) != elements()) {
    fail(SERRATE_ERROR_INVALID_ARGUMENT, "{} cannot be reshaped to {}", text_of(shape), text_of(sizes));
  }
  View result = dense(data, dtype, std::move(sizes));
  result.hold = hold;
  if (is_dense()) return result;
  // Each new axis must lie within one run of evenly spaced elements.
  Walk<1> runs;
  for (int axis = 0; axis < rank(); ++axis) runs.append(shape[axis], {strides[axis]});
  for (int axis = result.rank() - 1; axis >= 0; --axis) {
    const int64_t size = result.shape[axis];
    if (size == 1) continue;
    const int run = runs.rank - 1;
    if (runs.sizes[run] % size != 0) return std::nullopt;
    result.strides[axis] = runs.strides[run][0];
    runs.strides[run].of[0] *= size;
    runs.sizes[run] /= size;
    if (runs.sizes[run] == 1) --runs.rank;
  }
  return result;
}

View View::broadcast(Integers sizes) const {
  const int added = static_cast<int>(sizes.size()) - rank();
  Integers spread(sizes.size(), 0);
  for (int axis = 0; axis < rank(); ++axis) {
    if (added < 0 || (shape[axis] != 1 && shape[axis] != sizes[added + axis])) {
      fail(SERRATE_ERROR_INVALID_ARGUMENT, "{} does not broadcast to {}", text_of(shape), text_of(sizes));
    }
    if (shape[axis] != 1) spread[added + axis] = strides[axis];
  }
  count_elements(sizes);
  return {data, dtype, std::move(sizes), std::move(spread), hold};
}

View View::sliced(const Integers& starts, const Integers& steps, Integers sizes) const {
  View result{data, dtype, std::move(sizes), strides, hold};
  if (result.elements() == 0) return result;
  for (int axis = 0; axis < rank(); ++axis) {
    const int64_t start = starts[axis], step = result.shape[axis] == 1 ? 1 : steps[axis];
    const __int128 last = start + __int128{step} * (result.shape[axis] - 1);
    require(start >= 0 && start < shape[axis] && last >= 0 && last < shape[axis],
            "a slice of {} elements from {} reaches outside an axis of {}", result.shape[axis], start, shape[axis]);
    result.data += start * strides[axis] * size_of(dtype);
    result.strides[axis] *= step;
  }
  return result;
}

View View::transposed(const Integers& permutation) const {
  View result = *this;
  for (int axis = 0; axis < rank(); ++axis) {
    result.shape[axis] = shape[permutation[axis]];
    result.strides[axis] = strides[permutation[axis]];
  }
  return result;
}

}  // namespace serrate::graph
