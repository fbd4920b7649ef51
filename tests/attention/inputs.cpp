#include "attention/inputs.hpp"

#include <algorithm>
#include <cstring>

#include "support/parallel.hpp"

namespace attention_tests {
namespace {

enum Stream : int64_t { kQ, kK, kV, kBias, kBlockBias, kRelativeBias, kAlibi, kSinks };

// A generator that depends on the seed and `place` alone.
Random random_at(const Case& c, std::initializer_list<int64_t> place) {
  uint64_t state = c.seed;
  for (const int64_t coordinate : place) state = Random(state).bits() + static_cast<uint64_t>(coordinate);
  return Random(Random(state).bits());
}

int64_t identity(const Case& c, int64_t b) { return c.identities.empty() ? b : c.identities[b]; }

bool is_spoiled(const Case& c, int64_t b) { return std::count(c.spoiled.begin(), c.spoiled.end(), b) > 0; }

int64_t longest(const Sizes& counts) { return counts.empty() ? 0 : *std::max_element(counts.begin(), counts.end()); }

Side make_side(const Case& c, Storage storage, const Sizes& counts) {
  Side side;
  if (storage == Storage::kPadded || (storage == Storage::kUndivided && c.batch() != 1)) {
    side.leading_shape = {c.batch(), c.capacity > 0 ? c.capacity : longest(counts) + c.spare_rows};
    side.first_rows = offsets_of(Sizes(counts.size(), side.tokens()));
  } else {
    Sizes slots = counts;
    if (storage == Storage::kPackedWithLengths) {
      for (int64_t b = 0; b < c.batch(); ++b) slots[b] += (b + 1) * 7 % 19;
    }
    side.first_rows = offsets_of(slots, c.first_offset);
    side.leading_shape = {c.capacity > 0 ? c.capacity : side.first_rows.back() + c.spare_rows};
    if (storage != Storage::kUndivided) side.offsets = vector_of(c.index_dtype, side.first_rows);
  }
  if (storage == Storage::kPadded || storage == Storage::kPackedWithLengths) {
    side.lengths = vector_of(c.index_dtype, counts);
  }
  return side;
}

Array make_rows(const Case& c, Stream stream, const Side& side, const Sizes& counts, int64_t heads, int64_t dim) {
  Array array = filled(c.dtype, side.shape(heads, dim), c.padding);
  const double deviation = stream == kQ ? c.q_deviation : 1;
  in_parallel(c.batch(), array.size() > 100000, [&](int64_t b) {
    if (is_spoiled(c, b)) return;
    Random random = random_at(c, {stream, identity(c, b)});
    const int64_t first = side.first_rows[b] * heads * dim;
    for (int64_t i = 0; i < counts[b] * heads * dim; ++i) {
      array[first + i] = round_to(c.dtype, deviation * random.normal());
    }
  });
  return array;
}

// A term's sizes along the axes named in `letters`, where it does not broadcast; it is all padding.
Array blank_term(const Case& c, const Term& term, const char* letters, const Sizes& sizes) {
  Sizes shape;
  for (const char* axis = term.axes; *axis != '\0'; ++axis) {
    shape.push_back(*axis == '1' ? 1 : sizes[std::strchr(letters, *axis) - letters]);
  }
  if (term.fill == Fill::kBool) return filled(kBool, shape, 1);
  return filled(term.is_float32 ? kFloat32 : c.dtype, shape, c.padding);
}

bool has_axis(const Term& term, char axis) { return std::strchr(term.axes, axis) != nullptr; }

double hiding_value(Fill fill, int32_t dtype) {
  return fill == Fill::kBool            ? 0
         : fill == Fill::kMinusInfinity ? -kInfinity
         : fill == Fill::kMinus10000    ? -1e4
                                        : -largest_finite(dtype);
}

// `random` is the same for all of a sequence's rows. One entry may be flipped, which no tile may overlook.
void fill_band(Array& array, int64_t first, int64_t row, int64_t rows, int64_t count, Fill fill, Random random) {
  const int64_t position = row + count - rows;
  int64_t begin = random.chance(0.3) ? 0 : random.integer(0, count);
  int64_t end = random.chance(0.7) ? count : random.integer(0, count);
  if (random.chance(0.4)) end = std::min(end, position + 1);
  const int64_t window = random.pick({10, 150, 9999, 9999});
  begin = std::max(begin, position - window);
  const int64_t flipped = random.integer(0, 2 * rows * count) - row * count;
  for (int64_t j = 0; j < count; ++j) {
    const bool is_shown = (begin <= j && j < end) != (j == flipped);
    array[first + j] = round_to(array.dtype, is_shown ? fill == Fill::kBool : hiding_value(fill, array.dtype));
  }
}

void fill_row(Array& array, int64_t first, int64_t count, Fill fill, Random random) {
  const int64_t leading_hidden = random.pick<int64_t>({count, 70, 130, 0, 0, 0, 0, 0, 0, 0});
  const double hidden = hiding_value(fill, array.dtype);
  for (int64_t j = 0; j < count; ++j) {
    double value = fill == Fill::kBool ? random.pick({1, 1, 2, 128, 255}) : random.normal();
    if (fill != Fill::kNormal && (random.chance(0.3) || j < leading_hidden)) value = hidden;
    array[first + j] = round_to(array.dtype, value);
  }
}

Array make_bias(const Case& c) {
  const Term& term = c.bias;
  const auto extent = [&](const Sizes& counts) {
    const int64_t least = c.capacity > 0 ? c.capacity : longest(counts);
    return term.placement == Placement::kAligned ? (least + 15) / 16 * 16 : least;
  };
  const int64_t entries = has_axis(term, 'b') ? c.batch() : 1;
  const int64_t heads = has_axis(term, 'h') ? c.heads : 1;
  const int64_t rows = has_axis(term, 'q') ? extent(c.queries) : 1;
  const int64_t columns = has_axis(term, 'k') ? extent(c.key_counts()) : 1;
  Array array = blank_term(c, term, "bhqk", {entries, heads, rows, columns});
  for (int64_t b = 0; b < entries; ++b) {
    const bool is_own = has_axis(term, 'b');
    if (is_own && is_spoiled(c, b)) continue;
    const int64_t queries = std::min(rows, is_own ? c.queries[b] : longest(c.queries));
    const int64_t keys = std::min(columns, is_own ? c.key_counts()[b] : longest(c.key_counts()));
    for (int64_t h = 0; h < heads; ++h) {
      for (int64_t i = 0; i < queries; ++i) {
        const int64_t first = ((b * heads + h) * rows + i) * columns;
        const int64_t owner = is_own ? identity(c, b) : 0;
        if (term.is_banded) {
          fill_band(array, first, i, queries, keys, term.fill, random_at(c, {kBias, owner, h}));
        } else {
          fill_row(array, first, keys, term.fill, random_at(c, {kBias, owner, h, i}));
        }
      }
    }
  }
  return array;
}

Array make_block_bias(const Case& c, const Sizes& first_blocks) {
  const int64_t elements = c.capacity > 0 ? c.capacity * c.capacity : first_blocks.back() + c.spare_rows;
  Array array = blank_term(c, c.block_bias, "he", {c.heads, elements});
  for (int64_t h = 0; h < (has_axis(c.block_bias, 'h') ? c.heads : 1); ++h) {
    for (int64_t b = 0; b < c.batch(); ++b) {
      const int64_t keys = is_spoiled(c, b) ? 0 : c.key_counts()[b];
      for (int64_t i = 0; i < c.queries[b]; ++i) {
        fill_row(array, h * elements + first_blocks[b] + i * keys, keys, c.block_bias.fill,
                 random_at(c, {kBlockBias, identity(c, b), h, i}));
      }
    }
  }
  return array;
}

Array make_table(const Case& c, Stream stream, const Term& term) {
  Array array = blank_term(c, term, "he", {c.heads, 2 * c.radius + 1});
  fill_row(array, 0, array.size(), term.fill, random_at(c, {stream}));
  return array;
}

Array make_slopes(const Case& c) {
  Array array = blank_term(c, {Fill::kNormal, c.alibi.axes, true}, "bh", {c.batch(), c.heads});
  for (int64_t i = 0; i < array.size(); ++i) {
    const int64_t owner = has_axis(c.alibi, 'b') ? identity(c, i / c.heads) : 0;
    array[i] = round_to(kFloat32, random_at(c, {kAlibi, owner, i % c.heads}).uniform(0.002, 0.1));
  }
  return array;
}

}  // namespace

Sizes Side::shape(int64_t heads, int64_t dim) const {
  Sizes sizes = leading_shape;
  sizes.push_back(heads);
  sizes.push_back(dim);
  return sizes;
}

Inputs::Inputs(Case description)
    : c(std::move(description)),
      query_side(make_side(c, c.q_storage, c.queries)),
      key_side(make_side(c, c.kv_storage, c.key_counts())),
      first_blocks{0},
      q(make_rows(c, kQ, query_side, c.queries, c.heads, c.dim)),
      k(make_rows(c, kK, key_side, c.key_counts(), c.key_heads(), c.dim)),
      v(make_rows(c, kV, key_side, c.key_counts(), c.key_heads(), c.out_dim())) {
  for (int64_t b = 0; b < c.batch(); ++b) {
    first_blocks.push_back(first_blocks.back() + c.queries[b] * c.key_counts()[b]);
    if (c.pre_cache > 0 && c.queries[b] > 0) key_side.lengths[b] -= static_cast<double>(c.pre_cache);
  }
  if (c.keys.empty() && c.q_storage == c.kv_storage && !c.paddle) key_side.offsets = key_side.lengths = {};
  if (c.bias) bias = make_bias(c);
  if (c.block_bias) block_bias = make_block_bias(c, first_blocks);
  if (c.relative_bias) relative_bias = make_table(c, kRelativeBias, c.relative_bias);
  if (c.sinks) sinks = make_table(c, kSinks, c.sinks);
  if (c.alibi) alibi = make_slopes(c);
}

Sizes Inputs::lse_shape() const {
  Sizes shape = query_side.leading_shape;
  shape.insert(shape.end() - 1, c.heads);
  return shape;
}

int64_t Inputs::lse_index(int64_t row, int64_t head) const {
  const int64_t tokens = query_side.tokens();
  return (row / tokens * c.heads + head) * tokens + row % tokens;
}

}  // namespace attention_tests
