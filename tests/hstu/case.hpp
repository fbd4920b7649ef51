// One call of HSTU attention as a test describes it, its random inputs, and what it must give.
#pragma once

#include <array>

#include "support/harness.hpp"

namespace hstu_tests {

using namespace harness;

// Whether a bias is given, and its shape: [entries], [1, entries] or [heads, entries].
enum class Table { kNone, kVector, kOneHead, kEachHead };

struct Case {
  Sizes lengths;
  Sizes queries = {};  // Empty: as many as the keys, and no kv_offsets.
  int32_t dtype = kFloat32;
  int64_t heads = 2;
  int64_t kv_heads = 2;
  int64_t dim = 32;
  int64_t value_dim = 32;
  Sizes contexts = {}, targets = {};
  int64_t context_count = 0, target_count = 0;
  int64_t group_size = 0, window = 0, full_rows = 0;
  double scale = 1.0 / 200;
  double alpha = 0;
  Table positions = Table::kNone, times = Table::kNone;
  int64_t radius = 40, buckets = 129;
  bool has_narrow_tables = false;  // Of `dtype`, not float32.
  bool has_query_times = false;
  double mean_gap = 0;  // Not 0: times rise by about this much from row to row, as real ones do.
  bool wants_table_gradients = true;
  bool deterministic = false;
  int32_t index_dtype = kInt32;
  int64_t spare_rows = 0;  // Before the first sequence and after the last. They hold NaN.
  int64_t gap = 0;         // Elements between rows, and by which each tensor is misaligned.
  bool has_heads_first = false;
  uint64_t seed = 1;

  int64_t batch() const { return std::ssize(lengths); }
  const Sizes& query_counts() const { return queries.empty() ? lengths : queries; }
};

std::string describe(const Case& c);
Case random_case(uint64_t seed);

struct Inputs {
  explicit Inputs(const Case& given);

  Case c;
  Sizes q_offsets, kv_offsets;
  Array q, k, v, grad_out, position_bias, time_bias, timestamps, q_timestamps;
};

// The definition of the mask, for one sequence.
struct Visibility {
  int64_t length, contexts, targets, group_size, window, full_rows;

  bool operator()(int64_t query, int64_t key) const;
};

enum Result { kOut, kGradQ, kGradK, kGradV, kGradPositions, kGradTimes, kResults };
using Results = std::array<Array, kResults>;

struct Reference {
  explicit Reference(const Inputs& in);

  Results exact;  // In float64.
  Results plain;  // With float32 sums, and every array on the way rounded to the case's type.
  Results slack;  // How far rounding can move each element.
};

}  // namespace hstu_tests
