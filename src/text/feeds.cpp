#include "text/feeds.hpp"

#include <algorithm>
#include <numeric>

namespace serrate::text {
namespace {

// The last token that is not padding, or else the first.
int64_t last_token(const Sequence& sequence, std::optional<int32_t> padding_id) {
  int64_t last = std::ssize(sequence.ids) - 1;
  while (last > 0 && sequence.ids[last] == padding_id) --last;
  return last;
}

template <class T>
void fill_positions(std::span<const int32_t> ids, std::optional<int32_t> uncounted_id, T* to) {
  if (!uncounted_id) return std::iota(to, to + ids.size(), 0);
  T position = *uncounted_id;
  for (const int32_t id : ids) *to++ = id == uncounted_id ? *uncounted_id : ++position;
}

// Token i counts i + 1 times. The weights' mean is 1, so that a plain mean of the products is the weighted one.
void fill_weights(const Sequence& sequence, float* to) {
  const float middle = static_cast<float>(sequence.wanted->unpooled + 1 + std::ssize(sequence.ids)) / 2;
  for (size_t i = 0; i < sequence.ids.size(); ++i) to[i] = static_cast<float>(i + 1) / middle;
}

// Calls `visit` with each sequence, its index and its first token.
void for_each_sequence(const Batch& batch, const auto& visit) {
  int64_t index = 0, first = 0;
  for (const Sequence& sequence : batch.sequences) {
    visit(sequence, index++, first);
    first += std::ssize(sequence.ids);
  }
}

template <class T>
void fill_indices(std::string_view name, const Batch& batch, std::span<T> all) {
  const Network& network = *batch.network;
  const bool is_bound = name == "offsets" || name == "spans";
  std::ranges::fill(all, is_bound ? static_cast<T>(batch.tokens) : 0);
  T* to = all.data();
  const auto each = [&](std::string_view which, const auto& write) {
    if (name == which) for_each_sequence(batch, write);
  };
  each("input_ids", [&](const Sequence& s, int64_t, int64_t first) { std::ranges::copy(s.ids, to + first); });
  each("token_type_ids", [&](const Sequence& s, int64_t, int64_t first) {
    if (network.takes_types) std::ranges::copy(s.types, to + first);
  });
  each("position_ids",
       [&](const Sequence& s, int64_t, int64_t first) { fill_positions(s.ids, network.uncounted_id, to + first); });
  each("places", [&](const Sequence& s, int64_t i, int64_t first) {
    std::iota(to + first, to + first + s.ids.size(), static_cast<T>(i * batch.longest));
  });
  each("offsets", [&](const Sequence&, int64_t i, int64_t first) { to[i] = static_cast<T>(first); });
  each("first_tokens",
       [&](const Sequence& s, int64_t i, int64_t first) { to[i] = static_cast<T>(first + s.wanted->unpooled); });
  each("last_tokens", [&](const Sequence& s, int64_t i, int64_t first) {
    to[i] = static_cast<T>(first + last_token(s, network.padding_id));
  });
  each("spans", [&](const Sequence& s, int64_t i, int64_t first) {
    to[2 * i] = static_cast<T>(first + s.wanted->unpooled);
    to[2 * i + 1] = static_cast<T>(first + std::ssize(s.ids));
  });
  if (name == "sizes") {
    to[0] = static_cast<T>(batch.sequences.size());
    to[1] = static_cast<T>(batch.longest);
  }
}

}  // namespace

int64_t size_of_input(std::string_view name, RunSizes sizes) {
  if (name == "sizes") return 2;
  if (name == "offsets") return sizes.sequences + 1;
  if (name == "spans") return 2 * sizes.sequences;
  return name.ends_with("_tokens") ? sizes.sequences : sizes.tokens;
}

void fill_input(std::string_view name, const Batch& batch, const Tensor& tensor) {
  const auto size = static_cast<size_t>(tensor.elements());
  if (name == "weights") {
    auto* to = static_cast<float*>(tensor.data());
    std::fill_n(to, size, 0);
    for_each_sequence(batch, [&](const Sequence& s, int64_t, int64_t first) { fill_weights(s, to + first); });
  } else if (tensor.require_dtype({DType::kInt32, DType::kInt64}).dtype() == DType::kInt32) {
    fill_indices(name, batch, std::span(static_cast<int32_t*>(tensor.data()), size));
  } else {
    fill_indices(name, batch, std::span(static_cast<int64_t*>(tensor.data()), size));
  }
}

}  // namespace serrate::text
