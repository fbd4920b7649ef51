#include <map>
#include <span>

#include "core/fault.hpp"
#include "core/fault_site.hpp"
#include "core/fork.hpp"
#include "core/problems/attention.hpp"
#include "core/problems/attention_backward.hpp"
#include "core/problems/blocks.hpp"
#include "core/problems/generic.hpp"
#include "core/problems/jagged.hpp"
#include "core/problems/linear.hpp"
#include "core/problems/norm.hpp"
#include "core/problems/serving.hpp"
#include "core/require.hpp"

namespace serrate {
namespace {

struct Text {
  int64_t tag;
  const char* text;
};

constexpr Text kOperations[] = {
    {kAttentionTag, "attention"},
    {kAttentionBackwardTag, "attention_backward"},
    {kPaddedAttentionTag, "padded_attention"},
    {kHstuTag, "hstu_attention"},
    {kHstuBackwardTag, "hstu_attention_backward"},
    {kFusedAttentionTag, "fused_attention"},
    {kRotaryTag, "rotary"},
    {kAppendTag, "append_to_cache"},
    {kEmbeddingNormTag, "embedding_norm"},
    {kMatmulInt8Tag, "matmul_int8"},
    {kModelTag, "a model's run"},
    {kLengthsToOffsetsTag, "lengths_to_offsets"},
    {kMaskToOffsetsTag, "mask_to_offsets"},
    {kJaggedJaggedTag, "jagged_jagged_bmm"},
    {kJaggedDenseTag, "jagged_dense_bmm"},
    {kPairwiseTag, "jagged_pairwise_bmm"},
    {kSquareJaggedTag, "square_jagged_bmm"},
    {kJaggedSoftmaxTag, "jagged_softmax"},
    {kJaggedSoftmaxBackwardTag, "jagged_softmax_backward"},
    {kJaggedReduceTag, "jagged_reduce"},
    {kJaggedReduceBackwardTag, "jagged_reduce_backward"},
    {kJaggedToPaddedTag, "jagged_to_padded"},
    {kPaddedToJaggedTag, "padded_to_jagged"},
    {kJaggedElementwiseTag, "jagged_elementwise"},
    {kJaggedSelectTag, "jagged_select"},
    {kJaggedSelectBackwardTag, "jagged_select_backward"},
    {kJaggedConcatTag, "jagged_concat"},
    {kJaggedSplitTag, "jagged_split"},
};

// {0} is the index and {1} the value.
constexpr Text kKinds[] = {
    {kBadOffset, "offsets[{0}] is {1}; offsets must not decrease and must lie within the rows"},
    {kBadQueryOffset, "q_offsets[{0}] is {1}; offsets must not decrease and must lie within q's tokens"},
    {kBadKeyOffset, "kv_offsets[{0}] is {1}; offsets must not decrease and must lie within k's tokens"},
    {kBadQueryLength, "q_lengths[{0}] is {1}; a length must be from 0 to the rows that q holds for its sequence"},
    {kBadKeyLength,
     "kv_lengths[{0}] is {1}; a length, with any pre-cache, must be from 0 to the rows that k holds for its sequence"},
    {bad_id(0), "ids_0 is {1} for row {0}; an id must be from 0 to below the entries of table_0"},
    {bad_id(1), "ids_1 is {1} for row {0}; an id must be from 0 to below the entries of table_1"},
    {bad_id(2), "ids_2 is {1} for row {0}; an id must be from 0 to below the entries of table_2"},
    {bad_id(3), "ids_3 is {1} for row {0}; an id must be from 0 to below the entries of table_3"},
    {kSumTooLarge, "a sum in column {0} is {1}, which int32 cannot hold; split k into parts of at most 131,071"},
    {kBadGatherIndex, "an index or token id is {1}, out of range for an axis or table of {0} entries"},
    {kBadMaskValue,
     "element {0} of the padding mask is {1}; it must hold only 0 and 1, unless the pass remove_padding is off"},
    {kOverflow,
     "a value that output {0} depends on overflowed float16, unless an input was Inf or NaN; load the model with dtype "
     "bfloat16 or float32"},
    {kSequenceTooLong, "sequence {0} has {1} rows; the limit is 2^29"},
    {kBiasTooFewRows, "sequence {0} has {1} queries, more than the bias has rows"},
    {kBiasTooFewColumns, "sequence {0} has {1} keys, more than the bias has columns"},
    {kBlocksTooFew, "the block of sequence {0} ends at element {1}, past the end of the packed blocks"},
    {kBadContextCount, "contexts is {1} for sequence {0}; it must be from 0 to the sequence's count of keys"},
    {kBadTargetCount, "targets is {1} for sequence {0}; it must be from 0 to the sequence's keys less its contexts"},
    {kTooManyQueries, "sequence {0} has {1} queries and fewer keys; k and v must hold the queries' own tokens too"},
    {kBadPage, "page_table[{0}] holds {1}; a page in use must be from 0 to below the cache's count of pages"},
    {kBadTokenCount, "lengths[{0}] is {1}; a length must be from 0 to the rows that its sequence has"},
    {kBadPosition, "sequence {0} starts at position {1}; a cache length or start position must be from 0 to 2^29"},
    {kCacheFull, "sequence {0} would have {1} keys, more than the cache has room for"},
    {kTooFewAngles, "sequence {0} reaches position {1}, past the last row of cos and sin"},
    {kBadKeyScale, "k_scale is zero, subnormal or not finite for head {0}"},
    {kBadValueScale, "v_scale is zero, subnormal or not finite for head {0}"},
    {kBadLength, "lengths[{0}] is {1}; a length must not be negative"},
    {kTotalTooLarge, "the sum for entry {0} of the offsets is too large for their type"},
    {kBadIndex, "indices[{0}] is {1}; an index must be from 0 to one less than the count of segments"},
    {kBadStart, "starts[{0}] is {1}; a start must be from 0 to its segment's length"},
    {kBadOutOffset, "out_offsets[{0}] is {1}; offsets must not decrease and must lie within grad_out's rows"},
    {kCapacityTooSmall, "selected segment {0} ends at row {1}, past the end of out"},
    {kBadXOffset, "x_offsets[{0}] is {1}; offsets must not decrease and must lie within x's rows"},
    {kBadYOffset, "y_offsets[{0}] is {1}; offsets must not decrease and must lie within y's rows"},
    {kJoinedTooShort, "x_offsets[{0}] + y_offsets[{0}] is {1}, more than the joined tensor has rows"},
};

const char* find_text(std::span<const Text> texts, int64_t tag, const char* otherwise) {
  for (const Text& entry : texts) {
    if (entry.tag == tag) return entry.text;
  }
  return otherwise;
}

// A block has one `offsets` and one `lengths`, which its attention step knows as those of the queries.
int64_t kind_for_caller(const Fault& fault) {
  if (fault.operation != kFusedAttentionTag) return fault.kind;
  if (fault.kind == kBadQueryOffset) return kBadOffset;
  return fault.kind == kBadQueryLength ? kBadTokenCount : fault.kind;
}

constexpr int64_t kMostSites = 4096;
constexpr int kNumberShift = 48;  // Above the letters of kModelTag.

struct Sites {
  Mutex mutex;
  std::vector<std::vector<std::string>> origins;
  std::map<std::vector<std::string>, int64_t> places;
};

// Never destroyed, since other threads may still run at exit.
Sites& sites() {
  static Sites& table = *new Sites;
  return table;
}

// The texts of an operation from add_fault_site(), or none for any other.
std::vector<std::string> origins_of(int64_t operation) {
  const int64_t number = operation >> kNumberShift;
  if (number <= 0 || operation - (number << kNumberShift) != kModelTag) return {};
  Sites& table = sites();
  const std::lock_guard lock(table.mutex);
  return number <= std::ssize(table.origins) ? table.origins[number - 1] : std::vector<std::string>();
}

}  // namespace

int64_t add_fault_site(const std::vector<std::string>& origins) {
  Sites& table = sites();
  const std::lock_guard lock(table.mutex);
  const auto known = table.places.find(origins);
  const int64_t index = known == table.places.end() ? std::ssize(table.origins) : known->second;
  if (index == kMostSites) return kModelTag;
  if (known == table.places.end()) {
    table.origins.push_back(origins);
    table.places.emplace(origins, index);
  }
  return kModelTag + ((index + 1) << kNumberShift);
}

void throw_fault(const Fault& fault) {
  const std::vector<std::string> origins = origins_of(fault.operation);
  const char* rule = find_text(kKinds, kind_for_caller(fault), "index {0} holds the bad value {1}");
  std::string text = fmt::format(fmt::runtime(rule), fault.index, fault.value);
  for (int i = 0; i < std::ssize(origins); ++i) {
    // A model's user knows neither the look-ups nor the packed rows of its fused steps.
    if (fault.kind == bad_id(i)) text = fmt::format("a token id is {}, {}", fault.value, origins[i]);
    if (fault.kind == kBadGatherIndex) text += "; " + origins[i];
  }
  const int64_t operation = origins.empty() ? fault.operation : kModelTag;
  fail(SERRATE_ERROR_FAULT, "fault in {}: {}", find_text(kOperations, operation, "an unknown operation"), text);
}

}  // namespace serrate
