// The argument of every forward kernel.
#pragma once

#include "cuda/attention/common/mask_ranges.hpp"
#include "cuda/attention/common/score_kind.hpp"
#include "cuda/attention/common/work.hpp"
#include "cuda/attention/decode/split_kv.hpp"

namespace serrate::cuda {

// What the host can tell of a batch from its mean.
enum class Lengths : uint8_t { kAny, kShort, kLong };

// A very large batch is run as several calls over ranges of sequences.
struct AttentionCall {
  AttentionProblem problem;
  Tiling tiling;
  FaultSink faults;
  int32_t first_sequence = 0;
  int32_t sequences = 0;
  int32_t sequences_at_once = 0;
  WorkList* list = nullptr;  // Null if no sequence can be long.
  WorkEntry* entries = nullptr;
  int64_t* block_bounds = nullptr;  // With a block bias: where each of these sequences' blocks starts, then the end.
  bool has_offsets_alone = false;   // One set of offsets says all about the sequences, so they are quick to check.
  bool has_counts = false;          // But for HSTU's counts of contexts or targets.
  bool has_spare_offsets = false;   // They are so many that most of them likely repeat the last.
  bool inputs_aligned = false;      // Every row of q, k and v starts and ends on 16 bytes.
  bool output_aligned = false;
  bool bias_aligned = false;        // The same for the bias, which also is of the inputs' type.
  bool has_bias_alone = false;      // Nothing else but a moderate scale changes the scores.
  bool is_single_kernel = false;    // The Hopper kernel runs alone: it takes every sequence, and needs no list.
  Lengths lengths = Lengths::kAny;  // It takes the tiles for these, if there are any for these heads.
  bool on_hopper = false;           // That kernel zeroes the padding of its own sequences.
  bool is_latent = false;
  MaskRanges mask_ranges;
  Divisor static_blocks;
  ScoreKind kind = ScoreKind::kPlain;
  float log2_unit = 0;  // score_unit() as a power of two.
  CapSeries cap_series;
  KeySplit split;

  SERRATE_HOST_DEVICE bool pads_later(const Sequence& sequence) const {
    return is_single_kernel || (on_hopper && tiling.is_long(sequence));
  }
};

}  // namespace serrate::cuda
