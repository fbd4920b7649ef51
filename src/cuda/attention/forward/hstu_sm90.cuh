// The Hopper kernel's mask and weighting for HSTU. Its consumers count keys without the item's gap.
#pragma once

#include "cuda/attention/common/hstu.cuh"
#include "cuda/ptx/wgmma_sm90.cuh"

namespace serrate::cuda {

// The blocks that need no mask lie before the gap.
class PairMask : public WindowMask {
 public:
  template <class Position>
  __device__ __forceinline__ static VisibleKeys visible(const Position& at, int query, int count) {
    const VisibleKeys keys = at.posted().hstu_tiles(at.call.problem).visible(query, count);
    const KeyRuns runs = at.posted().runs();
    return {{runs.without_gap(keys.to_some.begin), runs.without_gap(keys.to_some.end)}, keys.to_all};
  }

  template <class Scores, class Position>
  __device__ __forceinline__ void apply(Scores& half_scores, const Position& at) const {
    if (!is_needed(at)) return;
    hide_pairs(half_scores, at.posted().hstu_tiles(at.call.problem), at.rows(), at.posted().runs().with_gap(at.key));
  }
};

// As SoftmaxWeighting. Nothing is ever rescaled.
template <class T>
struct SiluWeighting : HstuRows<T> {
  template <class Block>
  __device__ __forceinline__ static void first_block(Block& block) {
    next_block(
        block, false, [] {}, [](const Rescale&) {});
  }

  template <class Block, class Wait, class Correct>
  __device__ __forceinline__ static void next_block(Block& block, bool is_first, Wait&& wait, Correct&& correct) {
    block.score_mod.begin_block(block.scores, block.at);
    halve_scores(block.scores, block.at.call.problem);
    block.mask.apply(block.scores, block.at);
    wait();
    apply_silu<T>(block.scores);
    pack_weights<T>(block.weights, block.scores);
    pin(block.weights);
    block.advance_block();
    if (is_first) correct(Rescale{{1, 1}});
  }
};

}  // namespace serrate::cuda
