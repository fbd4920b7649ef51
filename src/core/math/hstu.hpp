// HSTU's rules for both back ends: which pairs are visible, and a pair's bucket of time.
//
// Queries and keys are both named by their position in the sequence. A tile is [begin, end): not empty, and within
// the sequence. Every range that is returned is exact.
#pragma once

#include <cstdint>

#include "core/host_device.hpp"

namespace serrate {

struct PositionRange {
  int32_t begin = 0;
  int32_t end = 0;  // May lie before `begin`.

  SERRATE_HOST_DEVICE bool is_empty() const { return end <= begin; }
  SERRATE_HOST_DEVICE bool holds(int32_t position) const { return position >= begin && position < end; }
};

// Between the two lie the targets of other groups.
struct HstuKeys {
  PositionRange history;  // Below the first target; the contextual tokens are among them.
  PositionRange targets;

  SERRATE_HOST_DEVICE bool holds(int32_t key) const { return history.holds(key) || targets.holds(key); }
};

// Those that are not empty rise in this order, and do not overlap.
struct HstuQueries {
  PositionRange contextual;
  PositionRange near;    // By the causal rule and the window.
  PositionRange lifted;  // Beyond the window, but free of it.
};

// Of one sequence. No member exceeds 2^30, and `length` not 2^29, so no sum overflows.
struct HstuMask {
  int32_t length = 0;
  int32_t contexts = 0;
  int32_t first_target = 0;  // From `contexts` to `length`.
  int32_t group_size = 1;
  int32_t window = 1;        // At least 1. No window is one that is longer than the sequence.
  int32_t first_lifted = 0;  // The queries from here on have no window; `length` if there are none.

  // A kernel that tests many keys against one query should keep this.
  SERRATE_HOST_DEVICE HstuKeys keys_of(int32_t query) const { return keys_of_some(query, query + 1); }
  SERRATE_HOST_DEVICE bool is_visible(int32_t query, int32_t key) const { return keys_of(query).holds(key); }

  SERRATE_HOST_DEVICE HstuKeys keys_of_some(int32_t begin, int32_t end) const {
    const PositionRange history{end > first_lifted ? 0 : window_start(begin),
                                begin < contexts ? first_target : lesser(end, first_target)};
    if (end <= first_target) return {history, {}};
    return {history, {group_start(greater(begin, first_target)), end}};
  }

  // A block of keys inside one of these needs no mask.
  SERRATE_HOST_DEVICE HstuKeys keys_of_all(int32_t begin, int32_t end) const {
    const PositionRange history{begin >= first_lifted ? 0 : window_start(lesser(end, first_lifted) - 1),
                                end <= contexts ? first_target : lesser(greater(begin, contexts) + 1, first_target)};
    if (begin < first_target) return {history, {}};
    return {history, {group_start(end - 1), begin + 1}};
  }

  // The queries that see some key of a tile.
  SERRATE_HOST_DEVICE HstuQueries queries_of_some(int32_t begin, int32_t end) const {
    if (begin >= first_target) return {{}, {begin, lesser(group_start(end - 1) + group_size, length)}, {}};
    const int32_t last = greater(end, contexts) - 1 + window;
    const PositionRange near{greater(begin, contexts), last >= first_target ? length : last + 1};
    return {{0, contexts}, near, {greater(first_lifted, near.end), length}};
  }

 private:
  // The contextual tokens count as one position, and so enter and leave a window together.
  SERRATE_HOST_DEVICE int32_t window_start(int32_t query) const {
    const int32_t start = lesser(query, first_target) - window;
    return start < contexts ? 0 : start;
  }

  SERRATE_HOST_DEVICE int32_t group_start(int32_t target) const {
    return group_size == 1 ? target : target - (target - first_target) % group_size;
  }
};

// As many as distances below 2^64 can reach.
inline constexpr int32_t kTimeBuckets = 148;

// Entry k is the least distance whose bucket is k or more: ceil(e^(0.301 k)). A kernel may copy them to shared memory.
SERRATE_HOST_DEVICE const uint64_t* time_thresholds() {
  // clang-format off
  static constexpr uint64_t kThresholds[kTimeBuckets] = {
      1, 2, 2, 3, 4, 5, 7, 9, 12, 16, 21, 28, 38, 51, 68, 92, 124, 167, 226, 305, 412, 557, 752, 1016, 1372, 1854,
      2505, 3385, 4574, 6180, 8350, 11283, 15245, 20600, 27834, 37610, 50818, 68666, 92782, 125367, 169397, 228891,
      309280, 417902, 564672, 762990, 1030960, 1393042, 1882291, 2543369, 3436624, 4643598, 6274473, 8478127, 11455724,
      15479081, 20915478, 28261189, 38186783, 51598337, 69720155, 94206525, 127292737, 171999135, 232406837, 314030289,
      424320660, 573346040, 774710524, 1046796097, 1414440665, 1911205440, 2582438644, 3489415219, 4714930440,
      6370858056, 8608362918, 11631700390, 15716862225, 21236771058, 28695323438, 38773389087, 52390965538,
      70791162047, 95653679456, 129248145233, 174641301215, 235976957620, 318854269524, 430838867570, 582153502558,
      786611250865, 1062876470327, 1436168615607, 1940564449431, 2622108811928, 3543017921206, 4787358912370,
      6468724083690, 8740600409714, 11810380924256, 15958297031977, 21563000024645, 29136127064885, 39369007066311,
      53195770115076, 71878621509799, 97123064840915, 131233592491847, 177324056098577, 239601921079808,
      323752354013490, 437457205087951, 591096262037950, 798694791013881, 1079203862655709, 1458230340644303,
      1970374458392745, 2662388374508185, 3597444042437672, 4860899995802064, 6568093482609850, 8874869269797386,
      11991806262278896, 16203440643505319, 21894240362561142, 29583702103771285, 39973774639893605, 54012937709959665,
      72982785997608452, 98615022211438422, 133249539228074495, 180048022160610520, 243282569468860584,
      328725680499695652, 444177210294629863, 600176395848399509, 810963952640975311, 1095782068459078732,
      1480630967191756526, 2000642394239968542, 2703286692174026944, 3652706231320947265, 4935570781654983716,
      6668989345994299602, 9011200702924998982, 12176018568266191365U, 16452350032181612106U};
  // clang-format on
  return kThresholds;
}

SERRATE_HOST_DEVICE uint64_t time_distance(int64_t a, int64_t b) {
  return static_cast<uint64_t>(greater(a, b)) - static_cast<uint64_t>(lesser(a, b));
}

// floor(ln(max(distance, 1)) / 0.301), exactly. A float logarithm would put some pairs in another bucket on each
// device.
SERRATE_HOST_DEVICE int32_t time_bucket(uint64_t distance, const uint64_t* thresholds = time_thresholds()) {
#ifdef __CUDA_ARCH__
  const int zeros = __clzll(static_cast<long long>(distance | 1));
#else
  const int zeros = __builtin_clzll(distance | 1);
#endif
  // The exponent and eight bits after the first are log2 in 256ths, low by less than a quarter of a bucket.
  const int32_t log2 = (63 - zeros) * 256 + static_cast<int32_t>(distance << zeros >> 55 & 255);
  constexpr int32_t kBucketsPerBit = 9432;  // ln 2 / 0.301 in 4096ths, rounded down.
  const int32_t next = lesser((log2 * kBucketsPerBit >> 20) + 1, kTimeBuckets - 1);
  return distance >= thresholds[next] ? next : next - 1;
}

}  // namespace serrate
