// How the portable kernel's block fills its tiles: from evenly spaced rows, or from a paged or FP8 cache.
#pragma once

#include "cuda/attention/common/call.hpp"
#include "cuda/attention/common/page_lookup.cuh"
#include "cuda/ptx/async_copy.cuh"
#include "cuda/ptx/float8.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/ptx/shared_tile.cuh"
#include "cuda/ptx/warp.cuh"

namespace serrate::cuda {

// Rows of q, k or v that fill a tile: its row r is row r >> pack_shift from here, of head r & (pack - 1).
template <class T>
struct TileSource {
  const T* first;
  int64_t row_stride;
  int64_t head_stride;
  int pack_shift;
  int rows;  // That exist.
  int dim;

  __device__ __forceinline__ const T* at(int row) const {
    return first + (row >> pack_shift) * row_stride + (row & ((1 << pack_shift) - 1)) * head_stride;
  }
};

// From `column` on.
template <class T>
__device__ __forceinline__ TileSource<T> query_source(const AttentionCall& call, const WorkItem& item, int column = 0) {
  const HeadRows& q = call.problem.q;
  const WorkEntry& entry = item.entry;
  const T* first = static_cast<const T*>(q.data) + q.offset(entry.sequence, entry.first_query + item.query, item.head);
  return {first + column,
          q.row_stride,
          q.head_stride,
          call.tiling.pack_shift,
          entry.queries - item.query,
          call.problem.head_dim - column};
}

// Keys or values, from `key` and `column` on.
template <class T>
__device__ __forceinline__ TileSource<T> key_source(const HeadRows& tensor, const WorkEntry& entry, int kv_head,
                                                    int key, int dim, int column = 0) {
  const T* first = static_cast<const T*>(tensor.data) + tensor.offset(entry.sequence, entry.first_key + key, kv_head);
  return {first + column, tensor.row_stride, 0, 0, entry.keys - key, dim - column};
}

// Eight columns of a row, of which `count` exist.
template <class Config, class Tile, class T>
__device__ __forceinline__ void convert_chunk(char* tile, int row, int chunk, const T* elements, int count,
                                              bool is_aligned) {
  alignas(16) T values[8];
  if (Config::kIsFloat && is_aligned && count >= 8) {
#pragma unroll
    for (int i = 0; i < sizeof values / 16; ++i) {
      reinterpret_cast<uint4*>(values)[i] = __ldg(reinterpret_cast<const uint4*>(elements) + i);
    }
  } else {
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] = i < count ? __ldg(elements + i) : T{};
  }
#pragma unroll
  for (int plane = 0; plane < Config::kPlanes; ++plane) {
    uint4& stored = *reinterpret_cast<uint4*>(tile + plane * Tile::kBytes + Tile::offset(row, chunk));
    if constexpr (Config::kIsFloat) {
      stored = {peel_plane(values[0], values[1]), peel_plane(values[2], values[3]), peel_plane(values[4], values[5]),
                peel_plane(values[6], values[7])};
    } else {
      stored = *reinterpret_cast<const uint4*>(values);
    }
  }
}

// The slow way, through registers: for rows that are not aligned.
template <class Config, class Tile, class T>
__device__ __forceinline__ void convert_tile(char* tile, const TileSource<T>& source) {
  constexpr int kChunks = Config::kWidth / 8;
#pragma unroll 1
  for (int index = static_cast<int>(threadIdx.x); index < Tile::kRows * kChunks; index += Config::kThreads) {
    const int row = index / kChunks;
    const int chunk = index % kChunks;
    const T* elements = source.at(row) + 8 * chunk;
    const int count = row >> source.pack_shift < source.rows ? source.dim - 8 * chunk : 0;
    convert_chunk<Config, Tile>(tile, row, chunk, elements, count, false);
  }
}

// For aligned 16-bit rows.
template <int kThreads, class Tile, class T>
__device__ __forceinline__ void copy_tile(char* tile, const TileSource<T>& source) {
  constexpr int kPassRows = kThreads / Tile::kPanelChunks;
  const int row = static_cast<int>(threadIdx.x) / Tile::kPanelChunks;
  const int chunk = static_cast<int>(threadIdx.x) % Tile::kPanelChunks;
  const uint32_t destination = shared_address(tile) + Tile::offset(row, chunk);
  const T* elements = source.at(row) + 8 * chunk;
#pragma unroll
  for (int pass = 0; pass < Tile::kRows / kPassRows; ++pass) {
    const bool row_exists = (row + pass * kPassRows) >> source.pack_shift < source.rows;
#pragma unroll
    for (int panel = 0; panel < Tile::kPanels; ++panel) {
      const int column = 8 * Tile::kPanelChunks * panel;
      copy_async(destination + Tile::offset(pass * kPassRows, panel * Tile::kPanelChunks), elements + column,
                 row_exists && 8 * chunk + column < source.dim);
    }
    elements += (kPassRows >> source.pack_shift) * source.row_stride;
  }
}

// By the whole block; its copies must then be waited for. Aligned float32 has a faster way, StagedFloats.
template <class Config, class Tile, class T>
__device__ __forceinline__ void load_tile(char* tile, const TileSource<T>& source, bool is_aligned) {
  if (Config::kIsFloat || !is_aligned) return convert_tile<Config, Tile>(tile, source);
  copy_tile<Config::kThreads, Tile>(tile, source);
}

// A block of one head's keys or values in a cache.
struct CacheSource {
  const PageTable& pages;
  const HeadRows& tensor;
  int64_t start;  // Of the head, and of a packed sequence.
  int sequence;
  int first_key;
  int keys;
  int dim;

  // -1 for a row that does not exist.
  __device__ __forceinline__ int64_t offset(int row) const {
    PageLookup lookup;
    lookup.start(pages, sequence, first_key + row, keys);
    const CachePlace place = lookup.place(pages);
    return place.entry < 0 ? -1 : start + tensor.offset(place.entry, place.row, 0);
  }
};

// How the block's threads share a tile of aligned rows: a thread has one chunk of each panel, in a row of each pass.
template <class Config>
struct CachePasses {
  using Tile = typename Config::KeyTile;
  static constexpr int kWarpRows = kWarpSize / Tile::kPanelChunks;
  static constexpr int kRows = Config::kThreads / Tile::kPanelChunks;
  static constexpr int kCount = Tile::kRows / kRows;

  __device__ __forceinline__ static int row(int pass) { return threadIdx.x / Tile::kPanelChunks + pass * kRows; }
  __device__ __forceinline__ static int chunk(int panel) {
    return threadIdx.x % Tile::kPanelChunks + panel * Tile::kPanelChunks;
  }
  // Each lane finds one of its warp's rows, and offset_in() fetches the one that a pass needs.
  __device__ __forceinline__ static int row_to_find() {
    return threadIdx.x / kWarpSize * kWarpRows + lane_index() % kWarpRows + lane_index() / kWarpRows % kCount * kRows;
  }
  __device__ __forceinline__ static int64_t offset_in(int pass, int64_t found) {
    return __shfl_sync(kAllLanes, found, pass * kWarpRows + lane_index() / Tile::kPanelChunks);
  }
};

template <class Config, class Tile>
__device__ __forceinline__ void store_float8_chunk(char* tile, int row, int chunk, uint2 bytes) {
  // The first of a float32 value's planes, which are bfloat16, holds an FP8 value whole.
#pragma unroll
  for (int plane = 0; plane < Config::kPlanes; ++plane) {
    *reinterpret_cast<uint4*>(tile + plane * Tile::kBytes + Tile::offset(row, chunk)) =
        plane == 0 ? widen_float8<typename Config::Element>(bytes) : uint4{};
  }
}

// Eight bytes at any address, of which `count` exist.
__device__ __forceinline__ uint2 gather_bytes(const uint8_t* bytes, int count) {
  uint32_t words[2] = {};
#pragma unroll
  for (int i = 0; i < 8; ++i) words[i / 4] |= (i < count ? uint32_t{__ldg(bytes + i)} : 0) << (i % 4 * 8);
  return {words[0], words[1]};
}

template <class Config>
__device__ __noinline__ void widen_queries(char* tile, const AttentionCall& call, const WorkItem& item, int column) {
  const TileSource<uint8_t> source = query_source<uint8_t>(call, item, column);
  using Tile = typename Config::QueryTile;
  constexpr int kChunks = Config::kWidth / 8;
#pragma unroll 1
  for (int index = static_cast<int>(threadIdx.x); index < Tile::kRows * kChunks; index += Config::kThreads) {
    const int row = index / kChunks;
    const int chunk = index % kChunks;
    const uint8_t* bytes = source.at(row) + 8 * chunk;
    const int count = row >> source.pack_shift < source.rows ? source.dim - 8 * chunk : 0;
    store_float8_chunk<Config, Tile>(
        tile, row, chunk,
        call.inputs_aligned && count > 0 ? __ldg(reinterpret_cast<const uint2*>(bytes)) : gather_bytes(bytes, count));
  }
}

// A chunk at a time: for float32 and for rows that are not aligned.
template <class Config, class Tile>
__device__ __noinline__ void convert_cache_tile(char* tile, CacheSource source, bool is_float8, bool is_aligned) {
  using T = typename Config::Element;
  constexpr int kChunks = Config::kWidth / 8;
#pragma unroll 1
  for (int index = static_cast<int>(threadIdx.x); index < Tile::kRows * kChunks; index += Config::kThreads) {
    const int row = index / kChunks;
    const int chunk = index % kChunks;
    const int64_t offset = source.offset(row);
    const int count = offset < 0 ? 0 : source.dim - 8 * chunk;
    if (!is_float8) {
      const T* elements = static_cast<const T*>(source.tensor.data) + offset + 8 * chunk;
      convert_chunk<Config, Tile>(tile, row, chunk, elements, count, is_aligned);
      continue;
    }
    const uint8_t* bytes = static_cast<const uint8_t*>(source.tensor.data) + offset + 8 * chunk;
    store_float8_chunk<Config, Tile>(tile, row, chunk, gather_bytes(bytes, count));
  }
}

template <class Config>
__device__ __noinline__ void widen_cache_tile(char* tile, const char* data, int64_t found, int dim) {
  using Passes = CachePasses<Config>;
  using Tile = typename Config::KeyTile;
  __builtin_assume(__isShared(tile));
  uint2 bytes[Passes::kCount][Tile::kPanels];
#pragma unroll
  for (int pass = 0; pass < Passes::kCount; ++pass) {
    const int64_t offset = Passes::offset_in(pass, found);
#pragma unroll
    for (int panel = 0; panel < Tile::kPanels; ++panel) {
      const int column = 8 * Passes::chunk(panel);
      bytes[pass][panel] =
          offset >= 0 && column < dim ? __ldg(reinterpret_cast<const uint2*>(data + offset + column)) : uint2{};
    }
  }
#pragma unroll
  for (int i = 0; i < Passes::kCount * Tile::kPanels; ++i) {
    const int pass = i / Tile::kPanels, panel = i % Tile::kPanels;
    store_float8_chunk<Config, Tile>(tile, Passes::row(pass), Passes::chunk(panel), bytes[pass][panel]);
  }
}

// As load_tile(). The ways through registers are calls, which keeps them out of the kernel's loop.
template <class Config>
__device__ __forceinline__ void load_cache_tile(char* tile, const CacheSource& source, bool is_float8,
                                                bool is_aligned) {
  using Passes = CachePasses<Config>;
  using Tile = typename Config::KeyTile;
  if (Config::kIsFloat || !is_aligned) return convert_cache_tile<Config, Tile>(tile, source, is_float8, is_aligned);
  const int64_t found = source.offset(Passes::row_to_find());
  if (is_float8) return widen_cache_tile<Config>(tile, static_cast<const char*>(source.tensor.data), found, source.dim);
#pragma unroll
  for (int pass = 0; pass < Passes::kCount; ++pass) {
    const int64_t offset = Passes::offset_in(pass, found);
    const uint16_t* row = static_cast<const uint16_t*>(source.tensor.data) + greater<int64_t>(offset, 0);
#pragma unroll
    for (int panel = 0; panel < Tile::kPanels; ++panel) {
      const int chunk = Passes::chunk(panel);
      copy_async(shared_address(tile) + Tile::offset(Passes::row(pass), chunk), row + 8 * chunk,
                 offset >= 0 && 8 * chunk < source.dim);
    }
  }
}

}  // namespace serrate::cuda
