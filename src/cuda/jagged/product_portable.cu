// Jagged products for sm_80 and later: any type, size and alignment.
//
// Tiles   128 x 64 of the output, summed 128 bytes at a time through two stages. 16-bit types use mma.sync; float32
//         and float64 use fused multiply-adds, with the accumulators laid out alike.
// Roles   Warps 0-3  copy and multiply, 32 rows each
//         Warp 4     walks the segments and describes each step, so the copies run on from one tile into the next
// Sync    One barrier a step: step i is then described, and step i - 1 has arrived.
// Tails   Past the end of the summed axis both operands are filled with zeros. Past the other axes a stage keeps stale
//         values, which reach only sums that are not written.
#include "cuda/jagged/product_tiles.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/ptx/shared_tile.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

constexpr int kRows = kPortableShape.rows;
constexpr int kColumns = kPortableShape.columns;
constexpr int kDepthBytes = 128;
constexpr int kStages = 2;
constexpr int kDescribedSteps = 4;
constexpr int kWarpRows = 32;
constexpr int kWarpTiles = kWarpRows / 16;
constexpr int kWorkers = kRows / kWarpRows * kWarpSize;
constexpr int kThreads = kWorkers + kWarpSize;
static_assert(kDescribedSteps > kStages);

// Not __syncthreads(), which every warp must reach at the same instruction.
__device__ __forceinline__ void meet_at_step() { asm volatile("barrier.sync 1, %0;" ::"n"(kThreads) : "memory"); }

// The compiler cannot tell that this never changes. Otherwise it computes the addresses of every alignment's copy
// before the main loop, and spills the sums to keep them.
__device__ __forceinline__ uint32_t opaque_thread() {
  uint32_t thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  return thread % kWorkers;
}

// Part of a matrix in global memory.
struct alignas(16) Window {
  char* data;
  int64_t stride_bytes;
  int rows;
  int row_bytes;

  __device__ __forceinline__ uint32_t misalignment() const {
    return static_cast<uint32_t>(reinterpret_cast<uintptr_t>(data) | stride_bytes | row_bytes) % 16;
  }
};

enum class StepKind { kInner, kEndsTile, kEndsPartialTile, kNoMore };

struct Step {
  Window a, b;
  Window out;  // This and the bias are set where a tile ends.
  const void* bias;
  int live_rows, live_columns, depth;
  StepKind kind;
};

using Staging = SharedTile<16, kColumns * 2>;

struct Storage {
  char stages[kStages][(kRows + kColumns) * kDepthBytes];
  char staging[kWorkers / kWarpSize][Staging::kBytes];
  Step steps[kDescribedSteps];
};

// One operand's share of a stage: kExtent rows or columns of the output, by one step of the sum.
template <class T, int kExtent, bool kSumsDown>
struct Operand {
  static constexpr int kDepth = kDepthBytes / sizeof(T);
  static constexpr int kRowBytes = kSumsDown ? kExtent * sizeof(T) : kDepthBytes;
  using Layout = SharedTile<kSumsDown ? kDepth : kExtent, kRowBytes>;

  __device__ __forceinline__ static uint32_t offset(uint32_t row, uint32_t byte) {
    return Layout::offset(row, byte / 16) + byte % 16;
  }

  // Calls move(offset, source, bytes left in the row) for this thread's words that are needed.
  template <int kBytes, int kUnroll, class Move>
  __device__ __forceinline__ static void for_each_word(const Window& window, Move move) {
    constexpr int kLanes = lesser(kRowBytes / kBytes, kWorkers);
    constexpr int kPassRows = kWorkers / kLanes;
    const uint32_t thread = opaque_thread();
    const int first_row = thread / kLanes;
#pragma unroll 1
    for (int byte = thread % kLanes * kBytes; byte < kRowBytes; byte += kLanes * kBytes) {
      if (kSumsDown && byte >= window.row_bytes) return;
      const char* source = window.data + first_row * window.stride_bytes + byte;
#pragma unroll kUnroll
      for (int pass = 0; pass < Layout::kRows / kPassRows; ++pass, source += kPassRows * window.stride_bytes) {
        const int row = first_row + pass * kPassRows;
        if (kSumsDown || row < window.rows) {
          // The swizzle repeats every 8 rows.
          const uint32_t to =
              offset(first_row + pass * kPassRows % 8, byte) + pass * kPassRows / 8 * 8 * Layout::kSwizzleBytes;
          move(to, source, !kSumsDown || row < window.rows ? window.row_bytes - byte : 0);
        }
      }
    }
  }

  template <int kBytes, int kUnroll>
  __device__ __forceinline__ static void copy_words(char* stage, const Window& window) {
    for_each_word<kBytes, kUnroll>(window, [&](uint32_t to, const char* source, int left) {
      copy_async<kBytes>(shared_address(stage) + to, source, left > 0);
    });
  }

  __device__ __forceinline__ static void load(char* stage, const Window window) {
    const uint32_t misalignment = window.misalignment();
    if (misalignment == 0) return copy_words<16, 8>(stage, window);
    if (sizeof(T) == 8 || misalignment == 8) return copy_words < 8, sizeof(T) == 2 ? 8 : 2 > (stage, window);
    if (sizeof(T) == 4 || misalignment % 4 == 0) return copy_words<4, 2>(stage, window);
    // cp.async has no 2-byte form.
    for_each_word<16, 2>(window, [&](uint32_t to, const char* source, int left) {
      uint16_t values[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] = 2 * i < left ? __ldca(reinterpret_cast<const uint16_t*>(source) + i) : 0;
      const auto pair = [&](int i) { return values[i] | uint32_t{values[i + 1]} << 16; };
      *reinterpret_cast<uint4*>(stage + to) = {pair(0), pair(2), pair(4), pair(6)};
    });
  }

  // This lane's address for 16 x 16 values, as four matrices. With kDepthFirst, the second is further along the sum:
  // the order for B.
  template <bool kDepthFirst>
  __device__ __forceinline__ static uint32_t fragment_start(const char* stage, uint32_t lane, uint32_t first) {
    const uint32_t across = first + (kDepthFirst ? lane / 16 : lane / 8 % 2) * 8;
    const uint32_t depth = (kDepthFirst ? lane / 8 % 2 : lane / 16) * 8;
    return shared_address(stage) +
           (kSumsDown ? Layout::offset(depth + lane % 8, across / 8) : Layout::offset(across + lane % 8, depth / 8));
  }

  __device__ __forceinline__ static void fragment(uint32_t* words, uint32_t start, int across, int depth) {
    if constexpr (kSumsDown) {
      load_matrices_transposed(words, Layout::advance(start, depth, across / 16));
    } else {
      load_matrices(words, Layout::advance(start, across, depth / 16));
    }
  }

  __device__ __forceinline__ static T element(const char* stage, int across, int depth) {
    constexpr int kSize = sizeof(T);
    return *reinterpret_cast<const T*>(stage +
                                       (kSumsDown ? offset(depth, across * kSize) : offset(across, depth * kSize)));
  }
};

// A warp's 32 x 64 sums, as 16 x 8 accumulators of mma.cuh.
template <class T>
struct Sums {
  Wide<T> of[kWarpTiles][kColumns / 8][4] = {};

  template <class A, class B>
  __device__ __forceinline__ void add(const char* a, const char* b, int first_row, int depth) {
    const uint32_t lane = opaque_thread() % kWarpSize;
    if constexpr (sizeof(T) == 2) {
      const uint32_t a_start = A::template fragment_start<false>(a, lane, first_row);
      const uint32_t b_start = B::template fragment_start<true>(b, lane, 0);
#pragma unroll 1
      for (int k = 0; k < depth; k += 16) {
        uint32_t left[kWarpTiles][4];
        uint32_t right[kColumns / 16][4];
#pragma unroll
        for (int i = 0; i < kWarpTiles; ++i) A::fragment(left[i], a_start, 16 * i, k);
#pragma unroll
        for (int j = 0; j < kColumns / 16; ++j) B::fragment(right[j], b_start, 16 * j, k);
#pragma unroll
        for (int j = 0; j < kColumns / 8; ++j) {
#pragma unroll
          for (int i = 0; i < kWarpTiles; ++i)
            mma<T>(of[i][j], left[i], right[j / 2][j % 2 * 2], right[j / 2][j % 2 * 2 + 1]);
        }
      }
    } else {
#pragma unroll 2
      for (int k = 0; k < depth; ++k) {
        T left[2 * kWarpTiles];
#pragma unroll
        for (int i = 0; i < 2 * kWarpTiles; ++i) left[i] = A::element(a, first_row + 8 * i + lane / 4, k);
#pragma unroll
        for (int j = 0; j < kColumns / 4; ++j) {
          const T right = B::element(b, j / 2 * 8 + lane % 4 * 2 + j % 2, k);
#pragma unroll
          for (int i = 0; i < 2 * kWarpTiles; ++i) of[i / 2][j / 2][i % 2 * 2 + j % 2] += left[i] * right;
        }
      }
    }
  }

  // Calls visit(accumulator, row, column) with this lane's first element in each.
  template <class Visit>
  __device__ __forceinline__ void for_each(int first_row, Visit visit) {
    const int lane = opaque_thread() % kWarpSize;
#pragma unroll
    for (int i = 0; i < kWarpTiles; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns / 8; ++j) {
        visit(of[i][j], first_row + 16 * i + lane / 4, 8 * j + lane % 4 * 2);
      }
    }
  }

  __device__ __forceinline__ void store_wide(const Window& out, int first_row) {
    for_each(first_row, [&](const Wide<T>* sums, int row, int column) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int byte = (column + i % 2) * static_cast<int>(sizeof(Wide<T>));
        if (row + i / 2 * 8 >= out.rows || byte >= out.row_bytes) continue;
        __stcg(reinterpret_cast<Wide<T>*>(out.data + (row + i / 2 * 8) * out.stride_bytes + byte), sums[i]);
      }
    });
  }

  template <int kBytes>
  __device__ __forceinline__ static void copy_out(const Window& out, const char* staging, int first_row) {
    constexpr int kLanes = lesser(kColumns * 2 / kBytes, kWarpSize);
    const int rows = lesser(out.rows - first_row, Staging::kRows);
    const uint32_t lane = opaque_thread() % kWarpSize;
#pragma unroll 1
    for (int byte = lane % kLanes * kBytes; byte < out.row_bytes; byte += kLanes * kBytes) {
      char* const corner = out.data + first_row * out.stride_bytes + byte;
#pragma unroll 4
      for (int row = lane / kLanes; row < rows; row += kWarpSize / kLanes) {
        __stcg(reinterpret_cast<Word<kBytes>*>(corner + row * out.stride_bytes),
               *reinterpret_cast<const Word<kBytes>*>(staging + Staging::offset(row, byte / 16) + byte % 16));
      }
    }
  }

  // Goes through shared memory, so that a row leaves in wide, neighbouring words.
  __device__ __forceinline__ void store_narrow(const Window& out, char* staging, int first_row) {
    const uint32_t misalignment = out.misalignment();
    const uint32_t lane = opaque_thread() % kWarpSize;
#pragma unroll
    for (int i = 0; i < kWarpTiles; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns / 4; ++j) {
        const float* const pair = &of[i][j / 2][j % 2 * 2];
        const uint32_t at = Staging::offset(lane / 4, j / 2) + j % 2 * 8 * Staging::kSwizzleBytes + lane % 4 * 4;
        *reinterpret_cast<uint32_t*>(staging + at) = pack_pair<T>(pair[0], pair[1]);
      }
      __syncwarp();
      if (misalignment == 0) {
        copy_out<16>(out, staging, first_row + 16 * i);
      } else if (misalignment == 8) {
        copy_out<8>(out, staging, first_row + 16 * i);
      } else {
        copy_out<2>(out, staging, first_row + 16 * i);
      }
      __syncwarp();
    }
  }

  __device__ __forceinline__ void store(const Step& step, char* staging, int first_row) {
    const Window out = step.out;
    const auto* const bias = static_cast<const T*>(step.bias);
    const int live_rows = step.live_rows;
    const int live_columns = step.live_columns;
    const bool is_wide = sizeof(T) > 2 || step.kind == StepKind::kEndsPartialTile;
    const int element_bytes = is_wide ? sizeof(Wide<T>) : sizeof(T);
    if (bias != nullptr || live_rows < out.rows || live_columns * element_bytes < out.row_bytes) {
      for_each(first_row, [&](Wide<T>* sums, int row, int column) {
        finish_accumulator(sums, bias, row, column, live_rows, live_columns);
      });
    }
    if (is_wide) return store_wide(out, first_row);
    if constexpr (sizeof(T) == 2) store_narrow(out, staging, first_row);
  }
};

template <class T>
__device__ __forceinline__ Window window_of(const Product& product, const Matrices& matrices, const Tile& tile,
                                            int64_t row, int64_t column, int rows, int columns) {
  constexpr int kSize = sizeof(T);
  const int64_t stride = matrices.is_square ? tile.segment.length : matrices.rows.row_stride;
  const int64_t start = matrices.is_square ? product.block_starts[tile.index] + row * stride
                                           : matrices.rows.offset(tile.index, tile.segment.first, row);
  return {static_cast<char*>(matrices.rows.data) + (start + column) * kSize, stride * kSize, rows, columns * kSize};
}

// An operand's window, a step of the sum at a time.
template <class T, bool kSumsDown>
struct MovingWindow {
  Window window;

  __device__ __forceinline__ MovingWindow(const Product& product, const Matrices& matrices, const Tile& tile,
                                          int64_t first, int extent)
      : window(kSumsDown ? window_of<T>(product, matrices, tile, tile.sum_begin, first, 0, extent)
                         : window_of<T>(product, matrices, tile, first, tile.sum_begin, extent, 0)) {}

  __device__ __forceinline__ Window take(int depth) {
    (kSumsDown ? window.rows : window.row_bytes) = kSumsDown ? depth : depth * sizeof(T);
    const Window taken = window;
    window.data += kSumsDown ? depth * window.stride_bytes : window.row_bytes;
    return taken;
  }
};

template <class T, bool kADown, bool kBDown>
__device__ __forceinline__ void describe_steps(const Product& product, const Schedule& schedule, Storage& storage) {
  constexpr int kDepth = kDepthBytes / sizeof(T);
  uint32_t described = 0;
  const auto post = [&](auto fill) {
    if (lane_index() == 0) fill(storage.steps[described % kDescribedSteps]);
    ++described;
    __syncwarp();
    meet_at_step();
  };
  for_each_tile<kRows, kColumns>(product, schedule, [&](const Tile& tile) {
    MovingWindow<T, kADown> a(product, product.a, tile, tile.row, tile.live_rows);
    MovingWindow<T, kBDown> b(product, product.b, tile, tile.column, tile.live_columns);
    int64_t left = tile.sum_end - tile.sum_begin;
    do {
      const int depth = static_cast<int>(lesser<int64_t>(left, kDepth));
      left -= depth;
      post([&](Step& step) {
        step.a = a.take(depth);
        step.b = b.take(depth);
        step.live_rows = tile.live_rows;
        step.live_columns = tile.live_columns;
        step.depth = depth;
        step.kind = StepKind::kInner;
        if (left > 0) return;
        step.bias = bias_corner<T>(product, tile);
        if (tile.slot == kNoSlot) {
          step.kind = StepKind::kEndsTile;
          step.out = window_of<T>(product, product.out, tile, tile.row, tile.column, tile.rows, tile.columns);
        } else {
          constexpr int kSize = sizeof(Wide<T>);
          step.kind = StepKind::kEndsPartialTile;
          step.out = {reinterpret_cast<char*>(partial_corner<T>(product, schedule, tile)),
                      product.partial_stride() * kSize, tile.rows, tile.columns * kSize};
        }
      });
    } while (left > 0);
  });
  for (int stage = 0; stage < kStages; ++stage) {
    post([](Step& step) {
      step.depth = step.live_rows = 0;
      step.kind = StepKind::kNoMore;
    });
  }
}

template <class T, bool kADown, bool kBDown>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 8 ? 1 : kPortableShape.blocks_per_processor)
    product_kernel(const __grid_constant__ Product product, const __grid_constant__ Schedule schedule) {
  using A = Operand<T, kRows, kADown>;
  using B = Operand<T, kColumns, kBDown>;
  extern __shared__ __align__(1024) char shared[];
  Storage& storage = *reinterpret_cast<Storage*>(shared);
  begin_grid(product.segments);
  const int warp = warp_index();
  if (warp == kWorkers / kWarpSize) return describe_steps<T, kADown, kBDown>(product, schedule, storage);

  check_and_zero<T>(product, schedule, grid_worker(kWorkers));
  const int first_row = warp * kWarpRows;
  uint32_t loaded = 0;  // These wrap harmlessly: both rings are powers of two.
  uint32_t now = 0;
  while (true) {
    Sums<T> sums;
    const Step* step;
    do {
#pragma unroll 1
      for (; loaded != now + kStages; ++loaded) {
        wait_copies<kStages - 2>();
        meet_at_step();
        if (const Step& ahead = storage.steps[loaded % kDescribedSteps]; ahead.depth > 0) {
          A::load(storage.stages[loaded % kStages], ahead.a);
          B::load(storage.stages[loaded % kStages] + A::Layout::kBytes, ahead.b);
        }
        commit_copies();
      }
      step = &storage.steps[now % kDescribedSteps];
      const char* const stage = storage.stages[now++ % kStages];
      sums.template add<A, B>(stage, stage + A::Layout::kBytes, first_row,
                              first_row < step->live_rows ? step->depth : 0);
    } while (step->kind == StepKind::kInner);
    if (step->kind == StepKind::kNoMore) return;
    if (first_row < step->out.rows) sums.store(*step, storage.staging[warp], first_row);
  }
}

template <class T, bool kADown, bool kBDown>
void launch_with(const Launch& launch, const Product& product, const Schedule& schedule) {
  constexpr auto kKernel = product_kernel<T, kADown, kBDown>;
  resident_blocks<kKernel>(launch.context, kThreads, sizeof(Storage));
  launch_kernel<kKernel>(launch, {dim3(schedule.blocks), kThreads, sizeof(Storage)}, product, schedule);
}

}  // namespace

void launch_portable_product(const Launch& launch, const Product& product, const Schedule& schedule) {
  with_float_type(product.dtype, [&]<class T>(T) {
    if (product.a.sums_down) return launch_with<T, true, true>(launch, product, schedule);
    if (product.b.sums_down) return launch_with<T, false, true>(launch, product, schedule);
    launch_with<T, false, false>(launch, product, schedule);
  });
}

}  // namespace serrate::cuda
