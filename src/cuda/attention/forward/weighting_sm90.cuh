// The Hopper kernel's weighting policy: from a block's dot products to the weights that multiply V.
#pragma once

#include "cuda/attention/common/softmax.cuh"
#include "cuda/ptx/wgmma_sm90.cuh"

namespace serrate::cuda {

// `block` is the consumer, which holds the scores, the weights and the other policies. A copy of this keeps what the
// epilogue needs of a Q tile.
template <class T, class ScoreMod, class Weight>
class SoftmaxWeighting : public OnlineSoftmax<T, ScoreMod::kMakesWholeScores, ScoreMod::kDrops> {
 public:
  template <class Block>
  __device__ __forceinline__ void first_block(Block& block) {
    auto exponent = block.score_mod.begin_block(block.scores, block.at);
    take_slow_path(block, exponent, block.score_mod.fits(block.scores, block.at));
    make_weights(block, ScoreMod::applied(exponent));
    block.advance_block();
  }

  // wait() returns once the product before has done with the weights' registers. If the running maxima may have
  // changed, as in a first block, this ends with correct(rescale).
  template <class Block, class Wait, class Correct>
  __device__ __forceinline__ void next_block(Block& block, bool is_first, Wait&& wait, Correct&& correct) {
    auto exponent = block.score_mod.begin_block(block.scores, block.at);
    const bool fits = block.score_mod.fits(block.scores, block.at);
    const bool is_slow = is_first || block.mask.is_needed(block.at) ||
                         !__all_sync(kAllLanes, fits & this->row_max_holds(block.scores, exponent));
    // A score that sets a running maximum must go through the same exponent, or its weight would not be 1.
    const bool are_small = !is_slow && block.score_mod.are_small(block.scores, block.at.call);
    Rescale rescale;
    if (is_slow) rescale = take_slow_path(block, exponent, fits);
    // Waiting here, not after the exponentials, lets the sums and the packing run between them.
    wait();
    // This returns at once, but it is a loop, which keeps ptxas from putting that wait off, and spilling the weights.
    if constexpr (ScoreMod::kDrops) block.at.pipeline.item_ring.wait_full(block.at.item);
    ScoreMod::with_exponent(exponent, is_slow, are_small, [&](const auto& chosen) { make_weights(block, chosen); });
    block.advance_block();
    if (is_slow) correct(rescale);
  }

 private:
  // Writes the change and the mask into the scores, and finds their maxima. It leaves in `exponent` what they now need.
  template <class Block, class Exponent>
  __device__ __forceinline__ Rescale take_slow_path(Block& block, Exponent& exponent, bool fits) {
    block.score_mod.apply(block.scores, block.at, exponent, fits);
    block.mask.apply(block.scores, block.at);
    const Rescale rescale = this->update_row_max(block.scores, ScoreMod::applied(exponent));
    if constexpr (std::is_same_v<decltype(ScoreMod::applied(exponent)), ScaledExponent>) {
      exponent.unit = this->unfuse_if_huge(block.scores, ScoreMod::applied(exponent)).unit;
    } else {
      exponent = this->unfuse_if_huge(block.scores, exponent);
    }
    return rescale;
  }

  template <class Block, class Exponent>
  __device__ __forceinline__ void make_weights(Block& block, const Exponent& exponent) {
    this->weigh(block.scores, exponent);
    if constexpr (ScoreMod::kMakesWholeScores) block.score_mod.drop(block.scores, block.at);
    pack_weights<Weight>(block.weights, block.scores);
    if constexpr (!ScoreMod::kMakesWholeScores) block.score_mod.drop(block.weights, block.at);
    pin(block.weights);
    this->pin_sums();
  }
};

}  // namespace serrate::cuda
