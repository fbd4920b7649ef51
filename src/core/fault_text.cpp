#include <span>

#include "core/fault.hpp"
#include "core/problems/attention.hpp"
#include "core/require.hpp"

namespace serrate {
namespace {

struct Text {
  int64_t tag;
  const char* text;
};

constexpr Text kOperations[] = {
    {kAttentionTag, "attention"},
    {kPaddedAttentionTag, "padded_attention"},
};

// {0} is the index and {1} the value.
constexpr Text kKinds[] = {
    {kBadOffset, "offsets[{0}] is {1}; offsets must not decrease and must lie within the rows"},
    {kBadQueryOffset, "q_offsets[{0}] is {1}; offsets must not decrease and must lie within q's tokens"},
    {kBadKeyOffset, "kv_offsets[{0}] is {1}; offsets must not decrease and must lie within k's tokens"},
    {kBadQueryLength, "q_lengths[{0}] is {1}; a length must be from 0 to the rows that q holds for its sequence"},
    {kBadKeyLength,
     "kv_lengths[{0}] is {1}; a length, with any pre-cache, must be from 0 to the rows that k holds for its sequence"},
    {kSequenceTooLong, "sequence {0} has {1} rows; the limit is 2^29"},
    {kBiasTooFewRows, "sequence {0} has {1} queries, more than the bias has rows"},
    {kBiasTooFewColumns, "sequence {0} has {1} keys, more than the bias has columns"},
    {kBlocksTooFew, "the block of sequence {0} ends at element {1}, past the end of the packed blocks"},
};

const char* find_text(std::span<const Text> texts, int64_t tag, const char* otherwise) {
  for (const Text& entry : texts) {
    if (entry.tag == tag) return entry.text;
  }
  return otherwise;
}

}  // namespace

void throw_fault(const Fault& fault) {
  const char* rule = find_text(kKinds, fault.kind, "index {0} holds the bad value {1}");
  fail(SERRATE_ERROR_FAULT, "fault in {}: {}", find_text(kOperations, fault.operation, "an unknown operation"),
       fmt::format(fmt::runtime(rule), fault.index, fault.value));
}

}  // namespace serrate
