// The Hopper GEMM's policies for jagged_jagged_bmm and jagged_dense_bmm, on 16-bit tensors that TMA can address.
//
// Work    Only the producer walks the segments. A note of each tile travels to the consumers with its first stage.
// Tiles   Every load is a 64 x 64 box. With the widest tile, neighbouring members of a team form a cluster: they share
//         B in jagged_jagged_bmm, and A in jagged_dense_bmm.
// Tails   Ragged maps load zeros past a segment's end and drop stores there. Boxes that lie wholly outside the output
//         are not loaded: their stale values reach only sums that are not written.
#include "cuda/gemm/gemm_sm90.cuh"
#include "cuda/jagged/product_tiles.cuh"

namespace serrate::cuda {

namespace {

constexpr int kBox = 64;
constexpr int kBoxBytes = kBox * kWgmmaStepBytes;
constexpr int kPair = 2;

struct Small {
  static constexpr GemmShape kShape{.rows = 64, .columns = 64, .stages = 6, .blocks_per_processor = 2};
};
struct Narrow {
  static constexpr GemmShape kShape{.rows = 128, .columns = 64, .stages = 8};
};
// More stages would only lengthen the memory's queues, which starves the blocks that have short segments.
struct Square {
  static constexpr GemmShape kShape{.rows = 128, .columns = 128, .stages = 3};
};
struct Broad {
  static constexpr GemmShape kShape{.rows = 128,
                                    .columns = 256,
                                    .stages = 4,
                                    .most_cluster_blocks = kPair,
                                    .producer_warps = 4,
                                    .producer_registers = 88,
                                    .consumer_registers = 208};
};

template <class Body>
auto with_tile(const Product& product, Body&& body) {
  if (product.n > Square::kShape.columns) return body(Broad{});
  if (product.n > Narrow::kShape.columns) return body(Square{});
  const int64_t mean_length = product.segments.rows / greater<int64_t>(product.segments.count, 1);
  return (product.splits_sum() ? product.m : mean_length) <= Small::kShape.rows ? body(Small{}) : body(Narrow{});
}

// A tile as the loader sees it.
struct TileLoads {
  int steps;
  int index;  // The segment's.
  int row;
  int column;
  RowRange range;  // Of the jagged operands.
  int a_boxes;
  int b_boxes;
};

// A tile as the consumers see it.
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

  // A warpgroup's other rows, if any, are all cut, and so are zeroed on their way out.
  __device__ __forceinline__ bool has_rows(int warpgroup) const { return uniform(live_rows) > warpgroup * kWgmmaRows; }
};

// kSplitsSum means jagged_jagged_bmm: both operands are jagged. Otherwise A and the output are.
template <class C, bool kSplitsSum>
struct SegmentScheduler {
  using T = typename C::T;
  static constexpr bool kHasEqualTiles = false;
  static constexpr bool kProducesByWarp = true;

  struct Shared {
    TileNote notes[C::kStages];
  };

  Product product;
  Schedule schedule;

  __device__ __forceinline__ void begin_grid() const { cuda::begin_grid(product.segments); }

  template <class Load>
  __device__ __forceinline__ void produce(Shared& shared, Ring<C::kStages>& ring, const RingCursor<C::kStages>& at, int,
                                          const Load& load) const {
    for_each_tile<C::kRows, C::kColumns>(product, schedule, [&](const Tile& tile) {
      const auto depth = static_cast<int>(tile.sum_end - tile.sum_begin);
      const TileLoads loads{.steps = greater(ceil_div(depth, kBox), 1),  // A sum of nothing takes one step, of zeros.
                            .index = static_cast<int>(tile.index),
                            .row = static_cast<int>(tile.row),
                            .column = static_cast<int>(tile.column),
                            .range = {static_cast<int>(tile.segment.first + (kSplitsSum ? tile.sum_begin : tile.row)),
                                      kSplitsSum ? depth : tile.live_rows},
                            .a_boxes = ceil_div(tile.live_rows, kBox),
                            .b_boxes = ceil_div(tile.columns, kBox)};
      load(loads, [&](uint32_t stage) {
        shared.notes[stage] = {.steps = loads.steps,
                               .rows = tile.rows,
                               .live_rows = tile.live_rows,
                               .columns = tile.columns,
                               .index = loads.index,
                               .row = kSplitsSum ? loads.row : loads.range.first,
                               .column = loads.column,
                               .partial = tile.slot == kNoSlot ? nullptr : partial_corner<T>(product, schedule, tile),
                               .bias = bias_corner<T>(product, tile)};
      });
    });
    // The last note takes a stage that is never released.
    ring.wait_empty(at);
    if (elect_one()) {
      shared.notes[at.stage].steps = 0;
      ring.full[at.stage].arrive();
    }
  }

  template <class Multiply>
  __device__ __forceinline__ void consume(Shared& shared, Ring<C::kStages>& ring, const RingCursor<C::kStages>& at, int,
                                          const Multiply& multiply) const {
    check_and_zero<T>(product, schedule, grid_worker(C::kConsumerWarps * kWarpSize));
    while (true) {
      ring.wait_full(at);
      TileNote note = shared.notes[at.stage];
      __syncwarp();  // One lane releases the stage for all.
      note.steps = uniform(note.steps);
      if (note.steps == 0) break;
      multiply(note);
    }
  }
};

template <class C, bool kASumsDown, bool kBSumsDown>
struct JaggedLoader {
  static constexpr bool kADown = kASumsDown;
  static constexpr bool kBDown = kBSumsDown;

  CUtensorMap a_map, b_map;
  Eviction eviction;
  bool has_one_b;  // All segments share it.

  __device__ __forceinline__ void prefetch() const {
    prefetch_map(a_map);
    prefetch_map(b_map);
  }

  __device__ __forceinline__ void load(const TileLoads& tile, int step, uint32_t a, uint32_t b, Barrier& full,
                                       int cluster) const {
    full.arrive_expecting((tile.a_boxes + tile.b_boxes) * kBoxBytes);
    const int k = step * kBox;
    const auto load_jagged = [&](uint32_t boxes, int box, const CUtensorMap& map, int row, int column, bool is_shared) {
      const uint32_t destination = boxes + box * kBoxBytes;
      if (!is_shared) return load_ragged_box(destination, map, full, tile.range, row, 0, column, eviction);
      if (box % kPair != blockIdx.x % kPair) return;
      multicast_ragged_box(destination, map, full, tile.range, row, 0, column, (1 << kPair) - 1);
    };
#pragma unroll
    for (int box = 0; box < C::kRows / kBox; ++box) {
      if (box >= tile.a_boxes) break;
      const int across = box * kBox;
      load_jagged(a, box, a_map, kADown ? k : across, kADown ? tile.row + across : k, !kADown && cluster > 1);
    }
#pragma unroll
    for (int box = 0; box < C::kColumns / kBox; ++box) {
      if (box >= tile.b_boxes) break;
      const int across = tile.column + box * kBox;
      if constexpr (kADown) {
        load_jagged(b, box, b_map, k, across, cluster > 1);
      } else {
        load_batch_box(b + box * kBoxBytes, b_map, full, has_one_b ? 0 : tile.index, kBDown ? k : across,
                       kBDown ? across : k);
      }
    }
  }
};

// Adds a segment's bias and zeroes its cut rows, or leaves a partial sum in the workspace.
template <class T, bool kSplitsSum>
struct JaggedEpilogue {
  struct Shared {};

  CUtensorMap map;
  int64_t partial_stride;

  __device__ __forceinline__ void initialize(Shared&) const { prefetch_map(map); }
  template <class Scheduler>
  __device__ __forceinline__ void assist(Shared&, const Scheduler&, int) const {}

  class Warp {
   public:
    __device__ __forceinline__ Warp(const JaggedEpilogue& epilogue, Shared&, WarpStore store, int first_row)
        : epilogue_(epilogue), store_(store), first_row_(first_row) {}

    __device__ __forceinline__ void begin(const TileNote&) {}

    template <int kCount>
    __device__ __forceinline__ void write(const float (&sums)[kCount], const TileNote& note) {
      if (first_row_ >= note.rows) return;
      kSplitsSum&& note.partial != nullptr ? write_partial(sums, note) : write_rows(sums, note);
      __syncwarp();
    }

   private:
    template <int kCount>
    __device__ __forceinline__ void write_partial(const float (&sums)[kCount], const TileNote& note) const {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int row = first_row_ + lane_index() / 4 + 8 * half;
        if (row >= note.rows) break;
        float* const start = note.partial + row * epilogue_.partial_stride + lane_index() % 4 * 2;
#pragma unroll
        for (int j = 0; j < kCount / 4; ++j) {
          if (8 * j >= note.columns) break;
          __stcg(reinterpret_cast<float2*>(start + 8 * j), {sums[4 * j + 2 * half], sums[4 * j + 2 * half + 1]});
        }
      }
    }

    template <int kCount>
    __device__ __forceinline__ void write_rows(const float (&sums)[kCount], const TileNote& note) {
#pragma unroll
      for (int column = 0; column < 2 * kCount; column += kSubtileColumns) {
        if (column >= note.columns) break;
        // A copy: changing the accumulators themselves would make the compiler serialise the products.
        float own[kSubtileValues];
#pragma unroll
        for (int i = 0; i < kSubtileValues; ++i) own[i] = sums[column / 2 + i];
        if (!kSplitsSum && (note.bias != nullptr || note.live_rows < note.rows)) {
#pragma unroll
          for (int j = 0; j < kSubtileColumns / 8; ++j) {
            finish_accumulator(own + 4 * j, static_cast<const T*>(note.bias), first_row_ + lane_index() / 4,
                               column + 8 * j + lane_index() % 4 * 2, note.live_rows, note.columns);
          }
        }
        WarpStore::send(store_.stage_halves<T>(own), [&](uint32_t source) {
          if constexpr (kSplitsSum) {
            store_batch_box(epilogue_.map, source, note.index, note.row + first_row_, note.column + column);
          } else {
            store_ragged_box(epilogue_.map, source, {note.row, note.rows}, first_row_, 0, note.column + column);
          }
        });
      }
    }

    const JaggedEpilogue& epilogue_;
    WarpStore store_;
    const int first_row_;
  };
};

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
  with_tile(product, [&]<class Shape>(Shape) {
    using C = GemmConfig<T, Shape>;
    const int64_t matrices = product.segments.count;
    const int64_t neighbours = kADown ? schedule.row_tiles : schedule.members;
    const bool can_pair = neighbours % kPair == 0 && schedule.blocks % kPair == 0;
    const Gemm<C, SegmentScheduler<C, kADown>, JaggedLoader<C, kADown, kBDown>, JaggedEpilogue<T, kADown>> gemm{
        .loader = {.a_map = map_of(product.a.rows, kADown ? product.m : product.k, matrices, kBox),
                   .b_map = map_of(product.b.rows, kBDown ? product.n : product.k, matrices, kBox),
                   .eviction = schedule.keeps_sums_cached ? Eviction::kFirst : Eviction::kNormal,
                   .has_one_b = product.b.rows.batch_stride == 0},
        .epilogue = {map_of(product.out.rows, product.n, matrices, OutputBox::kRows), product.partial_stride()},
        .scheduler = {product, schedule},
        .cluster_blocks = can_pair ? C::kShape.most_cluster_blocks : 1};
    launch_gemm(launch, gemm, schedule.blocks);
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
  return with_tile(product, []<class Tile>(Tile) {
    return TileShape{Tile::kShape.rows, Tile::kShape.columns, Tile::kShape.blocks_per_processor};
  });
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
