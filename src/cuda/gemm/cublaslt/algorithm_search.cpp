#include "cuda/gemm/cublaslt/algorithm_search.hpp"

#include <numeric>

namespace serrate::cuda {
namespace {

std::vector<int32_t> up_to(int32_t most) {
  constexpr int32_t kMostOptions = 1024;
  std::vector<int32_t> values(lesser(greater(most, 0), kMostOptions) + 1);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

}  // namespace

AlgorithmSearch::AlgorithmSearch(const CublasLtProduct& product, bool may_split) {
  for (const int32_t id : product.algorithm_ids()) {
    const auto list = [&](cublasLtMatmulAlgoCapAttributes_t which) {
      const std::vector<int32_t> values = product.capability(id, which);
      return values.empty() ? std::vector<int32_t>{0} : values;  // 0 is "undefined".
    };
    Space& space = spaces_.emplace_back();
    space.values.fill({0});
    space.values[kId] = {id};
    space.values[kTile] = list(CUBLASLT_ALGO_CAP_TILE_IDS);
    space.values[kStages] = list(CUBLASLT_ALGO_CAP_STAGES_IDS);
    space.values[kSwizzle] = up_to(list(CUBLASLT_ALGO_CAP_CTA_SWIZZLING_SUPPORT)[0]);
    space.values[kCustom] = up_to(list(CUBLASLT_ALGO_CAP_CUSTOM_OPTION_MAX)[0]);
    space.values[kClusterShape] = {CUBLASLT_CLUSTER_SHAPE_AUTO,  CUBLASLT_CLUSTER_SHAPE_1x1x1,
                                   CUBLASLT_CLUSTER_SHAPE_2x1x1, CUBLASLT_CLUSTER_SHAPE_1x2x1,
                                   CUBLASLT_CLUSTER_SHAPE_2x2x1, CUBLASLT_CLUSTER_SHAPE_4x1x1};
    space.values[kSplitK] = {1};
    if (may_split && list(CUBLASLT_ALGO_CAP_SPLITK_SUPPORT)[0] != 0 &&
        (list(CUBLASLT_ALGO_CAP_REDUCTION_SCHEME_MASK)[0] & CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) != 0) {
      space.values[kSplitK] = {1, 2, 3, 4, 6, 8, 16, 32};
    }
    for (const auto& values : space.values) space.size *= values.size();
    space.left = space.size;
    // Steps of the golden ratio spread out most evenly.
    space.stride = space.size * 618 / 1000 + 1;
    while (std::gcd(space.stride, space.size) != 1) ++space.stride;
  }
}

std::optional<Algorithm> AlgorithmSearch::next() {
  std::erase_if(spaces_, [](const Space& space) { return space.left == 0; });
  if (spaces_.empty()) return {};
  current_ = (current_ + 1) % spaces_.size();
  Space& space = spaces_[current_];
  --space.left;
  space.position = (space.position + space.stride) % space.size;
  Algorithm algorithm{};
  uint64_t digits = space.position;
  for (int setting = 0; setting < kSettings; ++setting) {
    algorithm[setting] = space.values[setting][digits % space.values[setting].size()];
    digits /= space.values[setting].size();
  }
  if (algorithm[kSplitK] > 1) algorithm[kReduction] = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
  return algorithm;
}

void AlgorithmSearch::report(double slowdown) {
  constexpr double kNear = 2;
  constexpr double kHopeless = 10;
  constexpr int kMostMisses = 24;
  Space& space = spaces_[current_];
  space.came_near = space.came_near || slowdown < kNear;
  space.misses += slowdown > kHopeless ? 6 : 1;
  if (!space.came_near && space.misses >= kMostMisses) space.left = 0;
}

}  // namespace serrate::cuda
