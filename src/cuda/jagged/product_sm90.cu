// jagged_jagged_bmm and jagged_dense_bmm on sm_90a, for 16-bit tensors that TMA can address.
//
// Tiles   64 or 128 rows by 64 to 256 columns, summed 64 at a time, through a ring of stages. Every load is a
//         64 x 64 box with the 128-byte swizzle.
// Roles   First warpgroups  64 rows each. A warp stores its 16 rows by itself, through two buffers and TMA.
//         The next warp     walks the segments and issues every load, running on from one tile into the next
// Pairs   With the widest tile, two blocks that share an operand form a cluster, and each loads half of it for both.
// Sync    A tile's description travels with its first stage, through the ring's barriers.
// Tails   Ragged maps load zeros past a segment's end and drop stores there. Boxes that lie wholly outside the output
//         are not loaded: their stale values reach only sums that are not written.
#include "cuda/jagged/product_tiles.cuh"
#include "cuda/ptx/batch_tma_sm90.cuh"
#include "cuda/ptx/cluster_sm90.cuh"
#include "cuda/ptx/wgmma_sm90.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

constexpr int kBox = 64;
constexpr int kBoxBytes = kBox * kBox * 2;
constexpr int kGroupThreads = 128;
constexpr int kWarpRows = 16;
constexpr int kStagingBuffers = 2;
using Staging = SharedTile<kWarpRows, kBox * 2>;

template <int kGroupCount, int kColumnCount, int kStageCount, int kBlockCount = 1>
struct Config {
  static constexpr int kGroups = kGroupCount;
  static constexpr int kRows = kGroups * kBox;
  static constexpr int kColumns = kColumnCount;
  static constexpr int kStages = kStageCount;
  static constexpr int kBlocks = kBlockCount;
  static constexpr TileShape kShape{kRows, kColumns, kBlocks};
  static constexpr int kWorkers = kGroups * kGroupThreads;
  // Only the widest tile needs the loader's registers, and only a whole warpgroup can give them up.
  static constexpr bool kMovesRegisters = kColumns == 256;
  static constexpr bool kMayPair = kColumns == 256;
  static constexpr int kThreads = kWorkers + (kMovesRegisters ? kGroupThreads : kWarpSize);
};

using Small = Config<1, 64, 6, 2>;
using Narrow = Config<2, 64, 8>;
// More stages would only lengthen the memory's queues, which starves the blocks that have short segments.
using Square = Config<2, 128, 3>;
using Broad = Config<2, 256, 4>;

template <class Body>
auto with_config(const Product& product, Body&& body) {
  if (product.n > Square::kColumns) return body(Broad{});
  if (product.n > Narrow::kColumns) return body(Square{});
  const int64_t mean_length = product.segments.rows / greater<int64_t>(product.segments.count, 1);
  return (product.splits_sum() ? product.m : mean_length) <= Small::kRows ? body(Small{}) : body(Narrow{});
}

struct Maps {
  CUtensorMap a, b, out;
};

// A pair is neighbouring members of a team. They share B in jagged_jagged_bmm, and A in jagged_dense_bmm.
constexpr int kPair = 2;
// In a cluster, the high bits of a shared address hold the block's rank. They would spill into a descriptor's stride.
constexpr uint32_t kWithinBlock = (1 << 18) - 1;

struct alignas(16) TileNote {
  int steps;  // 0 when there are no more tiles.
  int rows;
  int live_rows;
  int columns;
  int index;
  int row;  // Of the output's map.
  int column;
  float* partial;
  const void* bias;
};

template <class C>
struct Storage {
  char stages[C::kStages][(C::kRows + C::kColumns) / kBox][kBoxBytes];
  char staging[C::kWorkers / kWarpSize][kStagingBuffers][Staging::kBytes];
  TileNote notes[C::kStages];
  Ring<C::kStages> ring;
};

// kADown means jagged_jagged_bmm: both operands are jagged. Otherwise A and the output are.
template <class T, class C, bool kADown, bool kBDown>
__device__ __forceinline__ void load_tiles(const Product& product, const Schedule& schedule, const Maps& maps,
                                           bool is_paired, Storage<C>& storage) {
  RingCursor<C::kStages> cursor;
  const Eviction eviction = schedule.keeps_sums_cached ? Eviction::kFirst : Eviction::kNormal;
  for_each_tile<C::kRows, C::kColumns>(product, schedule, [&](const Tile& tile) {
    const auto depth = static_cast<int>(tile.sum_end - tile.sum_begin);
    const auto index = static_cast<int>(tile.index);
    const auto row = static_cast<int>(tile.row);
    const auto column = static_cast<int>(tile.column);
    const RowRange range{static_cast<int>(tile.segment.first + (kADown ? tile.sum_begin : tile.row)),
                         kADown ? depth : tile.live_rows};
    const int matrix = product.b.rows.batch_stride == 0 ? 0 : index;
    const int steps = greater(ceil_div(depth, kBox), 1);  // A sum of nothing takes one step, of zeros.
    const int a_boxes = ceil_div(tile.live_rows, kBox);
    const int b_boxes = ceil_div(tile.columns, kBox);
#pragma unroll 1
    for (int step = 0; step < steps; ++step, cursor.advance()) {
      storage.ring.wait_empty(cursor);
      if (elect_one()) {
        if (step == 0) {
          storage.notes[cursor.stage] = {steps,
                                         tile.rows,
                                         tile.live_rows,
                                         tile.columns,
                                         index,
                                         kADown ? row : range.first,
                                         column,
                                         tile.slot == kNoSlot ? nullptr : partial_corner<T>(product, schedule, tile),
                                         bias_corner<T>(product, tile)};
        }
        Barrier& full = storage.ring.full[cursor.stage];
        full.arrive_expecting((a_boxes + b_boxes) * kBoxBytes);
        const int k = step * kBox;
        const auto load_jagged = [&](int place, const CUtensorMap& map, int first_row, int first_column,
                                     bool is_shared) {
          const uint32_t destination = shared_address(storage.stages[cursor.stage][place]);
          if (!is_shared) return load_ragged_box(destination, map, full, range, first_row, 0, first_column, eviction);
          if (place % kPair != blockIdx.x % kPair) return;
          multicast_ragged_box(destination, map, full, range, first_row, 0, first_column, (1 << kPair) - 1);
        };
#pragma unroll
        for (int box = 0; box < C::kGroups; ++box) {
          if (box >= a_boxes) break;
          const int across = box * kBox;
          load_jagged(box, maps.a, kADown ? k : across, kADown ? row + across : k, !kADown && is_paired);
        }
#pragma unroll
        for (int box = 0; box < C::kColumns / kBox; ++box) {
          if (box >= b_boxes) break;

          const int across = column + box * kBox;
          if constexpr (kADown) {
            load_jagged(C::kGroups + box, maps.b, k, across, is_paired);
          } else {
            load_box(shared_address(storage.stages[cursor.stage][C::kGroups + box]), maps.b, full, matrix,
                     kBDown ? k : across, kBDown ? across : k);
          }
        }
      }
      __syncwarp();
    }
  });
  storage.ring.wait_empty(cursor);
  if (elect_one()) {
    storage.notes[cursor.stage].steps = 0;
    storage.ring.full[cursor.stage].arrive();
  }
}

template <int kCount>
__device__ __forceinline__ void store_partial(const float (&sums)[kCount], const TileNote& note, int64_t stride,
                                              int first_row) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = first_row + lane_index() / 4 + 8 * half;
    float* const start = note.partial + row * stride + lane_index() % 4 * 2;
#pragma unroll
    for (int j = 0; j < kCount / 4; ++j) {
      if (row >= note.rows || 8 * j >= note.columns) continue;
      __stcg(reinterpret_cast<float2*>(start + 8 * j), {sums[4 * j + 2 * half], sums[4 * j + 2 * half + 1]});
    }
  }
}

// By a warp, for its 16 rows. `stored` counts its stores, which take the buffers in turn.
template <class T, bool kIsJagged, int kCount>
__device__ __forceinline__ void store_rows(const float (&sums)[kCount], const TileNote& note, const CUtensorMap& map,
                                           uint32_t staging, int first_row, uint32_t& stored) {
  constexpr int kBoxSums = kBox / 2;
#pragma unroll
  for (int box = 0; box < kCount / kBoxSums; ++box) {
    if (box * kBox >= note.columns) break;
    // A copy: changing the accumulators themselves would make the compiler serialise the products.
    float own[kBoxSums];
#pragma unroll
    for (int i = 0; i < kBoxSums; ++i) own[i] = sums[box * kBoxSums + i];
    if (kIsJagged && (note.bias != nullptr || note.live_rows < note.rows)) {
#pragma unroll
      for (int j = 0; j < kBox / 8; ++j) {
        finish_accumulator(own + 4 * j, static_cast<const T*>(note.bias), first_row + lane_index() / 4,
                           box * kBox + 8 * j + lane_index() % 4 * 2, note.live_rows, note.columns);
      }
    }
    const uint32_t buffer = staging + stored++ % kStagingBuffers * Staging::kBytes;
    if (lane_index() == 0) wait_matrix_stores<kStagingBuffers - 1>();
    __syncwarp();
#pragma unroll
    for (int j = 0; j < kBox / 16; ++j) {
      const auto pair = [&](int i) { return pack_pair<T>(own[8 * j + 2 * i], own[8 * j + 2 * i + 1]); };
      store_matrices(buffer + Staging::offset(lane_index() % 16, 2 * j + lane_index() / 16), pair(0), pair(1), pair(2),
                     pair(3));
    }
    fence_async_proxy();
    __syncwarp();
    if (lane_index() == 0) {
      if constexpr (kIsJagged) {
        store_ragged_box(map, buffer, {note.row, note.rows}, first_row, 0, note.column + box * kBox);
      } else {
        store_box(map, buffer, note.index, note.row + first_row, note.column + box * kBox);
      }
      commit_stores();
    }
  }
}

template <class T, class C, bool kADown, bool kBDown>
__device__ __forceinline__ void multiply_tiles(const Product& product, const Maps& maps, bool is_paired,
                                               Storage<C>& storage) {
  using A = TileOperand<SharedTile<kBox, kBox * 2>, kADown ? Sum::kDownRows : Sum::kAlongRows>;
  using B = std::conditional_t<kBDown, TileOperand<SharedTile<kBox, C::kColumns * 2>, Sum::kDownRows>,
                               TileOperand<SharedTile<C::kColumns, kBox * 2>, Sum::kAlongRows>>;
  const int warp = warp_index();
  const int group = warp * kWarpSize / kGroupThreads;
  const int first_row = warp * kWarpRows;
  Ring<C::kStages>& ring = storage.ring;
  RingCursor<C::kStages> cursor;
  const auto release = [&](RingCursor<C::kStages> at) {
    ring.release(at);
    if (!is_paired) return;
    if (lane_index() == 0) arrive_in_block(ring.empty[at.stage], (blockIdx.x + 1) % kPair);
    __syncwarp();
  };
  uint32_t stored = 0;
  float sums[C::kColumns / 2];
  while (true) {
    ring.wait_full(cursor);
    const TileNote note = storage.notes[cursor.stage];
    __syncwarp();  // One lane releases the stage for all.
    const int steps = uniform(note.steps);
    if (steps == 0) break;
    if (uniform(note.live_rows) <= group * kBox) {
      // Rows here, if any, are all cut, and so are zeroed on their way out.
#pragma unroll 1
      for (int step = 0; step < steps; ++step, cursor.advance()) {
        ring.wait_full(cursor);
        __syncwarp();
        release(cursor);
      }
    } else {
      RingCursor<C::kStages> previous;
      pin(sums);
#pragma unroll 1
      for (int step = 0; step < steps; ++step, previous = cursor, cursor.advance()) {
        ring.wait_full(cursor);
        const A a(shared_address(storage.stages[cursor.stage][group]) & kWithinBlock);
        const B b(shared_address(storage.stages[cursor.stage][C::kGroups]) & kWithinBlock);
        wgmma_begin();
#pragma unroll
        for (int k = 0; k < kBox / 16; ++k) wgmma<T, kADown, kBDown>(sums, a.step(k), b.step(k), step > 0 || k > 0);
        wgmma_commit();
        wgmma_wait<1>();
        if (step > 0) release(previous);
      }
      wgmma_wait<0>();
      pin(sums);
      release(previous);
    }
    if (first_row >= note.rows) continue;
    if (kADown && note.partial != nullptr) {
      store_partial(sums, note, product.partial_stride(), first_row);
    } else {
      store_rows<T, !kADown>(sums, note, maps.out, shared_address(storage.staging[warp]), first_row, stored);
    }
    __syncwarp();
  }
  if (lane_index() == 0) wait_matrix_stores<0>();
  __syncwarp();
  // The other block may still arrive on this one's barriers.
  if (is_paired) asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

template <class T, class C, bool kADown, bool kBDown>
__global__ void __launch_bounds__(C::kThreads, C::kBlocks)
    product_kernel(const __grid_constant__ Product product, const __grid_constant__ Schedule schedule,
                   const __grid_constant__ Maps maps, const bool has_clusters) {
  const bool is_paired = C::kMayPair && has_clusters;
  extern __shared__ __align__(1024) char shared[];
  Storage<C>& storage = *reinterpret_cast<Storage<C>*>(shared);
  if (threadIdx.x == 0) {
    storage.ring.initialize(C::kWorkers / kWarpSize * (is_paired ? kPair : 1));
    prefetch_map(maps.a);
    prefetch_map(maps.b);
    prefetch_map(maps.out);
  }
  if (is_paired) {
    publish_barriers_to_cluster();
  } else {
    publish_barriers();
  }
  begin_grid(product.segments);
  if (const int warp = warp_index(); warp >= C::kWorkers / kWarpSize) {
    if constexpr (C::kMovesRegisters) shrink_registers<88>();
    if (warp == C::kWorkers / kWarpSize) load_tiles<T, C, kADown, kBDown>(product, schedule, maps, is_paired, storage);
  } else {
    if constexpr (C::kMovesRegisters) grow_registers<208>();
    check_and_zero<T>(product, schedule, grid_worker(C::kWorkers));
    multiply_tiles<T, C, kADown, kBDown>(product, maps, is_paired, storage);
  }
}

CUtensorMap map_of(const Rows& rows, int64_t columns, int64_t matrices, int box_rows) {
  const MapAxis along{columns, 0, kBox};
  const int64_t row_bytes = rows.row_stride * 2;
  if (!rows.is_padded) return encode_ragged_map(rows.data, along, {1, row_bytes, 1}, row_bytes, box_rows);
  const bool is_shared = rows.batch_stride == 0;
  const MapAxis axes[] = {along,
                          {rows.positions, row_bytes, box_rows},
                          {is_shared ? 1 : matrices, is_shared ? row_bytes : rows.batch_stride * 2, 1}};
  return encode_tensor_map(rows.data, 2, axes);
}

template <class T, bool kADown, bool kBDown>
void launch_with(const Launch& launch, const Product& product, const Schedule& schedule) {
  const int64_t matrices = product.segments.count;
  const Maps maps{map_of(product.a.rows, kADown ? product.m : product.k, matrices, kBox),
                  map_of(product.b.rows, kBDown ? product.n : product.k, matrices, kBox),
                  map_of(product.out.rows, product.n, matrices, kWarpRows)};
  with_config(product, [&]<class C>(C) {
    constexpr auto kKernel = product_kernel<T, C, kADown, kBDown>;
    resident_blocks<kKernel>(launch.context, C::kThreads, sizeof(Storage<C>));
    const int64_t neighbours = kADown ? schedule.row_tiles : schedule.members;
    const bool is_paired = C::kMayPair && neighbours % kPair == 0 && schedule.blocks % kPair == 0;
    const Grid grid{dim3(schedule.blocks), C::kThreads, sizeof(Storage<C>), is_paired ? kPair : 1u};
    launch_kernel<kKernel>(launch, grid, product, schedule, maps, is_paired);
  });
}

template <class T>
void launch_typed(const Launch& launch, const Product& product, const Schedule& schedule) {
  if (product.a.sums_down) return launch_with<T, true, true>(launch, product, schedule);
  if (product.b.sums_down) return launch_with<T, false, true>(launch, product, schedule);
  launch_with<T, false, false>(launch, product, schedule);
}

}  // namespace

TileShape hopper_shape(const Product& product) {
  return with_config(product, []<class C>(C) { return C::kShape; });
}

bool suits_hopper(const Product& product) {
  if (size_of(product.dtype) != 2 || product.block_starts != nullptr || product.k == 0) return false;
  if (product.segments.count == 0 || product.segments.rows == 0 || product.segments.rows > kRaggedRows) return false;
  for (const Rows& rows : {product.a.rows, product.b.rows, product.out.rows}) {
    if (rows.row_stride == 0 || greater(rows.row_stride, rows.batch_stride) * 2 >= kRaggedStrideSum) return false;
  }
  return common_alignment(product.dtype, product.n, {product.a.rows, product.b.rows, product.out.rows}) == 16;
}

void launch_hopper_product(const Launch& launch, const Product& product, const Schedule& schedule) {
  if (product.dtype == DType::kFloat16) return launch_typed<Half>(launch, product, schedule);
  launch_typed<BFloat16>(launch, product, schedule);
}

}  // namespace serrate::cuda
