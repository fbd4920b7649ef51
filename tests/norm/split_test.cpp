// The GPU's division of a row among threads, checked on the host.
#include <algorithm>

#include "cuda/norm/row_split.hpp"
#include "support/harness.hpp"

namespace {

using serrate::cuda::RowSplit;
using serrate::cuda::Share;
using serrate::cuda::SplitLimits;

harness::Verdict covers_once(int64_t width, const SplitLimits& limits, bool has_edges, int phase) {
  const RowSplit split = serrate::cuda::split_row(width, has_edges, limits);
  if (split.block_threads() > limits.most_threads || split.block_threads() % 32 != 0) return {"bad block size"};
  std::vector<int> holders(width);
  for (uint32_t chunk = 0; chunk < split.chunks; ++chunk) {
    const int columns = split.columns_of(chunk);
    const auto hold = [&](int column) { ++holders.at(int64_t{chunk} * split.chunk_columns + column); };
    const int margin = has_edges ? limits.pack : 0;
    for (int lane = 0; lane < split.threads; ++lane) {
      const Share share = split.share(lane, columns, limits.pack, phase, has_edges);
      if (share.edge >= 0) hold(share.edge);
      for (int packet = 0; packet < limits.packets && share.has_packet(packet); ++packet) {
        const int first = share.first + packet * share.step;
        if ((first + phase) % limits.pack != 0) return {"a packet is not aligned"};
        if (first < margin || first + limits.pack + margin > columns) return {"a skewed load would leave the chunk"};
        for (int i = 0; i < limits.pack; ++i) hold(first + i);
      }
    }
  }
  return {std::count(holders.begin(), holders.end(), 1) == width ? "" : "a column is not held exactly once"};
}

}  // namespace

TEST_SUITE("norm/split") {
  TEST_CASE("each column is held by one thread, at every width and phase") {
    for (const SplitLimits limits :
         {SplitLimits{8, 4, 256, 1, 128}, SplitLimits{8, 2, 256, 2, 128}, SplitLimits{2, 3, 256, 3, 128}}) {
      for (int64_t width = 1; width < 8300; width += width < 300 || width % 2048 > 2040 || width % 2048 < 40 ? 1 : 7) {
        CAPTURE(width);
        if (width % limits.pack == 0) REQUIRE(covers_once(width, limits, false, 0));
        for (int phase = 0; phase < limits.pack; ++phase) REQUIRE(covers_once(width, limits, true, phase));
      }
    }
  }
}
