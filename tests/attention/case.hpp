// The description of one attention call: a test names what differs from the defaults.
#pragma once

#include "support/array.hpp"
#include "support/random.hpp"

namespace attention_tests {

using namespace harness;

// How one side is divided into sequences.
enum class Storage {
  kPacked,
  kPackedWithLengths,  // Each sequence has unused rows after it.
  kPadded,
  kUndivided,  // Neither offsets nor lengths: one packed sequence, or several padded ones of one length.
};

// Where the elements of q, k, v, out and lse lie.
enum class Memory {
  kDense,
  kHeadsFirst,
  kTokensFirst,  // [tokens, batch, heads, dim] when padded.
  kFused,        // Slices of one tensor: q, k and v if their rows agree, else k and v.
  kAlignedGaps,
  kOddGaps,  // Offsets and lengths are strided too, and lse is transposed.
  kMisaligned,
  kOneMisaligned,  // The seed picks the tensor and the amount.
};

// What a bias holds. All but kNormal hide scattered keys, whole rows, and the first hundred or so keys of a row.
enum class Fill { kNone, kNormal, kMinusInfinity, kMinus10000, kLowest, kBool };

enum class Placement { kAligned, kTight, kOdd, kTransposed };

struct Term {
  Fill fill = Fill::kNone;
  // The axes that it has, of batch, heads, queries, keys and entries; '1' is one that broadcasts.
  const char* axes = "";
  bool is_float32 = false;  // Else of q's type.
  Placement placement = Placement::kAligned;
  bool is_banded = false;  // A bias shows a run of keys in each row, as padding, causal and windowed masks do.

  explicit operator bool() const { return fill != Fill::kNone; }
};

struct Dropout {
  static constexpr int64_t kOffset = 0x700000003;
  static constexpr int64_t kSeed = -0x123456789AB;

  double rate = 0;
  bool downscales = false;
  bool is_inference = false;
  bool has_state = false;  // The case's seed then reaches the call on the device, to be added to both of the above.
};

struct Case {
  Sizes queries = {};
  Sizes keys = {};  // By default the same, and then the call leaves out kv_offsets and kv_lengths where it can.
  int32_t dtype = kFloat16;
  int64_t heads = 2;
  int64_t kv_heads = 0;  // By default `heads`.
  int64_t dim = 64;
  int64_t value_dim = 0;  // By default `dim`.

  Storage q_storage = Storage::kPacked;
  Storage kv_storage = q_storage;
  Memory memory = Memory::kDense;
  int32_t index_dtype = kInt32;
  int64_t first_offset = 0;
  int64_t spare_rows = 0;  // After the last sequence, or after the longest when padded.
  int64_t capacity = 0;    // If not 0, the tokens of both sides and of the biases, whatever the lengths.

  double scale = 0;
  double softcap = 0;
  int64_t left_span = 0;
  int64_t right_span = 0;
  bool causal = false;
  bool top_left = false;
  Term bias = {};           // Axes "bhqk".
  Term block_bias = {};     // Axes "he".
  Term relative_bias = {};  // Axes "he".
  int64_t radius = 20;
  Term alibi = {};  // Axes "bh".
  Term sinks = {};
  Dropout dropout = {};
  bool lse = true;
  bool batch_invariant = false;
  bool allow_tf32 = false;
  bool has_float8_dots = false;     // The reference sums them as Hopper's FP8 tensor cores do.
  bool has_float8_weights = false;  // And rounds the weights to e4m3.
  bool paddle = false;              // Call serrate_padded_attention().
  int64_t pre_cache = 0;            // Counted in `keys`.

  double q_deviation = 1;
  double padding = kNaN;  // In every input element that no sequence uses.
  Sizes spoiled = {};     // Sequences whose inputs are `padding` too. Their results are not checked.
  Sizes identities = {};  // A sequence's values depend on this, by default its index, and on the seed alone.
  uint64_t seed = 1;

  int64_t batch() const { return std::ssize(queries); }
  const Sizes& key_counts() const { return keys.empty() ? queries : keys; }
  int64_t key_heads() const { return kv_heads > 0 ? kv_heads : heads; }
  int64_t out_dim() const { return value_dim > 0 ? value_dim : dim; }
  double rounded_scale() const;
};

// One line with all that differs from the defaults.
std::string describe(const Case& c);

// Masks of padding, causal masks and windows, over sequences that are long enough for tiles to be skipped.
std::vector<Case> banded_cases();
// Offsets with room for a sequence for each token, as a compiled graph has.
std::vector<Case> spare_offsets_cases();

// A mix of every option, on a few hundred tokens.
Case random_case(uint64_t seed);

}  // namespace attention_tests
