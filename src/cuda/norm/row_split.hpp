// How threads share a row. A packet is 16 bytes of the row's type. A row is cut into chunks, and a group of threads
// holds each chunk in registers: a few packets a thread, and one more element where packets cannot cover the chunk.
#pragma once

#include <cstdint>

#include "core/host_device.hpp"
#include "cuda/ptx/packet.hpp"

namespace serrate::cuda {

inline constexpr int kRowWarp = 32;
inline constexpr int kMostClusterBlocks = 8;

// The columns of a chunk that one thread holds: packets that start at `first` and are `step` apart.
struct Share {
  int first = 0;
  int step = 0;
  int end = 0;    // Of the packets of all threads.
  int edge = -1;  // One more column, unless negative.

  SERRATE_HOST_DEVICE bool has_packet(int index) const { return first + index * step < end; }
};

struct RowSplit {
  uint32_t chunks = 1;
  int chunk_columns = 0;  // Of every chunk but the last.
  int last_columns = 0;
  int threads = 0;          // Of a group: a power of two up to a warp, or else whole warps and a block to itself.
  int log2_groups = 0;      // In a block.
  bool has_edges = false;   // Some row or parameter does not start or end on a packet's boundary.
  bool is_cluster = false;  // The blocks that hold a row's chunks run together, and share their sums.

  // Whether the row is too long to be held at once.
  SERRATE_HOST_DEVICE bool needs_passes() const { return chunks > 1 && !is_cluster; }
  SERRATE_HOST_DEVICE uint32_t cluster_blocks() const { return is_cluster ? chunks : 1; }
  SERRATE_HOST_DEVICE constexpr int block_threads() const { return threads << log2_groups; }

  SERRATE_HOST_DEVICE int columns_of(uint32_t chunk) const {
    return chunk + 1 == chunks ? last_columns : chunk_columns;
  }

  // Packets start where `phase` + column is a multiple of `pack`, the elements in a packet. Each edge is at least a
  // packet wide, so a tensor of another phase can be read in whole aligned packets without leaving the chunk.
  SERRATE_HOST_DEVICE Share share(int lane, int columns, int pack, int phase, bool with_edges) const {
    const int head = with_edges ? pack + (pack - phase) % pack : 0;
    const int body = with_edges ? greater(columns - head - pack, 0) / pack * pack : columns;
    const int edge = lane < head ? lane : lane + body;
    return {head + lane * pack, threads * pack, head + body, with_edges && edge < columns ? edge : -1};
  }
};

struct SplitLimits {
  int pack;          // Elements in a packet.
  int packets;       // That a thread holds.
  int most_threads;  // In a block.
  int most_blocks;   // In a cluster; 1 where there are none.
  int good_threads;  // A row that needs more is shared by a cluster, if there are any.
};

inline constexpr int kSharedBlockThreads = 128;

// What split_row() gives for a row that `lanes` hold exactly, with `elements` each.
constexpr RowSplit split_head(int lanes, int elements) {
  RowSplit split{.chunk_columns = lanes * elements, .last_columns = lanes * elements, .threads = lanes};
  while (lanes > 0 && lanes << split.log2_groups < kSharedBlockThreads) ++split.log2_groups;
  return split;
}

inline RowSplit split_row(int64_t width, bool has_edges, const SplitLimits& limits) {
  constexpr int kChunkThreads = 256;
  const int64_t per_thread = int64_t{limits.pack} * limits.packets;
  const int64_t all_threads = ceil_div(width, per_thread);
  RowSplit split{.has_edges = has_edges};
  if (all_threads > int64_t{limits.most_threads} * limits.most_blocks) {
    split.chunks = static_cast<uint32_t>(ceil_div<int64_t>(all_threads, kChunkThreads));
    split.chunk_columns = static_cast<int>(per_thread * kChunkThreads);
  } else {
    split.chunks =
        static_cast<uint32_t>(lesser<int64_t>(ceil_div<int64_t>(all_threads, limits.good_threads), limits.most_blocks));
    split.is_cluster = split.chunks > 1;
    const int64_t even_share = round_up<int64_t>(ceil_div<int64_t>(width, split.chunks), limits.pack * kRowWarp);
    split.chunk_columns = static_cast<int>(lesser(even_share, width));
  }
  split.last_columns = static_cast<int>(width - int64_t{split.chunks - 1} * split.chunk_columns);
  // The two edges together have up to 30 elements. A warp to itself also keeps rows of different phases apart.
  const int needed =
      greater(static_cast<int>(ceil_div<int64_t>(split.chunk_columns, per_thread)), has_edges ? kRowWarp : 1);
  split.threads = needed > kRowWarp ? round_up(needed, kRowWarp) : 1;
  while (split.threads < needed) split.threads *= 2;
  while (split.threads <= kRowWarp && split.block_threads() < kSharedBlockThreads) ++split.log2_groups;
  return split;
}

}  // namespace serrate::cuda
