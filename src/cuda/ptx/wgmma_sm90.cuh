// Warpgroup-wide tensor-core products, 64 x N x 16 at a time.
//
// Each warp's 16 rows are laid out as N / 8 accumulators of mma.cuh, and an A operand in registers as its A.
// The order is: wgmma_begin(), the products, wgmma_commit(), wgmma_wait(), then pin() on the accumulators.
#pragma once

#include "cuda/ptx/element.cuh"

namespace serrate::cuda {

inline constexpr int kWarpgroupThreads = 128;
inline constexpr int kWgmmaRows = 64;

// Which way the summed axis runs in a tile.
enum class Sum { kAlongRows, kDownRows };

// Describes a SharedTile to wgmma.
template <class Tile, Sum kSum>
struct TileOperand {
  static constexpr int kTransposed = kSum == Sum::kDownRows;
  uint32_t low;

  __device__ __forceinline__ explicit TileOperand(uint32_t address)
      : low(address >> 4 | (kTransposed ? Tile::kPanelBytes >> 4 : 1) << 16) {}

  // The same from `rows` further on, a multiple of 64, in a tile of one panel.
  __device__ __forceinline__ TileOperand below(int rows) const {
    TileOperand lower = *this;
    lower.low += rows * Tile::kSwizzleBytes >> 4;
    return lower;
  }

  // The descriptor of one step of the sum: 32 bytes along the rows, or 16 rows down.
  __device__ __forceinline__ uint64_t step(int index) const {
    constexpr int kPanelSteps = Tile::kSwizzleBytes / 32;
    constexpr uint32_t kHigh = 8 * Tile::kSwizzleBytes >> 4 | (Tile::kSwizzleBytes == 128 ? 1u : 2u) << 30;
    const int bytes = kTransposed ? index * 16 * Tile::kSwizzleBytes
                                  : index / kPanelSteps * Tile::kPanelBytes + index % kPanelSteps * 32;
    return uint64_t{kHigh} << 32 | (low + (bytes >> 4));
  }
};

__device__ __forceinline__ void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until at most kPending committed groups are unfinished.
template <int kPending>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving uses of these registers across this point.
template <class Word, int kCount>
__device__ __forceinline__ void pin(Word (&words)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if constexpr (std::is_same_v<Word, float>) {
      asm volatile("" : "+f"(words[i])::"memory");
    } else {
      asm volatile("" : "+r"(words[i])::"memory");
    }
  }
}

// Inline assembly must spell each accumulator: NAMES_n is their text for a width of n, and BIND_n their operands.
// clang-format off
#define SERRATE_BIND(c, i) c(d[i]), c(d[i + 1]), c(d[i + 2]), c(d[i + 3]), c(d[i + 4]), c(d[i + 5]), c(d[i + 6]), c(d[i + 7])
#define SERRATE_NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define SERRATE_NAMES_32 SERRATE_NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define SERRATE_NAMES_48 SERRATE_NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define SERRATE_NAMES_64 SERRATE_NAMES_48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define SERRATE_NAMES_80 SERRATE_NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define SERRATE_NAMES_96 SERRATE_NAMES_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define SERRATE_NAMES_112 SERRATE_NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define SERRATE_NAMES_128 SERRATE_NAMES_112 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define SERRATE_NAMES_144 SERRATE_NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define SERRATE_NAMES_160 SERRATE_NAMES_144 ",%72,%73,%74,%75,%76,%77,%78,%79"
#define SERRATE_NAMES_176 SERRATE_NAMES_160 ",%80,%81,%82,%83,%84,%85,%86,%87"
#define SERRATE_NAMES_192 SERRATE_NAMES_176 ",%88,%89,%90,%91,%92,%93,%94,%95"
#define SERRATE_NAMES_208 SERRATE_NAMES_192 ",%96,%97,%98,%99,%100,%101,%102,%103"
#define SERRATE_NAMES_224 SERRATE_NAMES_208 ",%104,%105,%106,%107,%108,%109,%110,%111"
#define SERRATE_NAMES_240 SERRATE_NAMES_224 ",%112,%113,%114,%115,%116,%117,%118,%119"
#define SERRATE_NAMES_256 SERRATE_NAMES_240 ",%120,%121,%122,%123,%124,%125,%126,%127"
#define SERRATE_NAMES_72 SERRATE_NAMES_64 ",%32,%33,%34,%35"
#define SERRATE_NAMES_136 SERRATE_NAMES_128 ",%64,%65,%66,%67"
#define SERRATE_BIND_72(c) SERRATE_BIND_64(c), c(d[32]), c(d[33]), c(d[34]), c(d[35])
#define SERRATE_BIND_136(c) SERRATE_BIND_128(c), c(d[64]), c(d[65]), c(d[66]), c(d[67])
#define SERRATE_BIND_16(c) SERRATE_BIND(c, 0)
#define SERRATE_BIND_32(c) SERRATE_BIND_16(c), SERRATE_BIND(c, 8)
#define SERRATE_BIND_48(c) SERRATE_BIND_32(c), SERRATE_BIND(c, 16)
#define SERRATE_BIND_64(c) SERRATE_BIND_48(c), SERRATE_BIND(c, 24)
#define SERRATE_BIND_80(c) SERRATE_BIND_64(c), SERRATE_BIND(c, 32)
#define SERRATE_BIND_96(c) SERRATE_BIND_80(c), SERRATE_BIND(c, 40)
#define SERRATE_BIND_112(c) SERRATE_BIND_96(c), SERRATE_BIND(c, 48)
#define SERRATE_BIND_128(c) SERRATE_BIND_112(c), SERRATE_BIND(c, 56)
#define SERRATE_BIND_144(c) SERRATE_BIND_128(c), SERRATE_BIND(c, 64)
#define SERRATE_BIND_160(c) SERRATE_BIND_144(c), SERRATE_BIND(c, 72)
#define SERRATE_BIND_176(c) SERRATE_BIND_160(c), SERRATE_BIND(c, 80)
#define SERRATE_BIND_192(c) SERRATE_BIND_176(c), SERRATE_BIND(c, 88)
#define SERRATE_BIND_208(c) SERRATE_BIND_192(c), SERRATE_BIND(c, 96)
#define SERRATE_BIND_224(c) SERRATE_BIND_208(c), SERRATE_BIND(c, 104)
#define SERRATE_BIND_240(c) SERRATE_BIND_224(c), SERRATE_BIND(c, 112)
#define SERRATE_BIND_256(c) SERRATE_BIND_240(c), SERRATE_BIND(c, 120)

#define SERRATE_WGMMA_ASM(n, type, keep, operands, ...)                                                     \
  asm volatile("{ .reg .pred keep; setp.ne.b32 keep, " keep ", 0; wgmma.mma_async.sync.aligned.m64n" #n     \
               "k16.f32." type "." type " {" SERRATE_NAMES_##n "}, " operands "; }"                         \
               : SERRATE_BIND_##n("+f") : "r"(static_cast<int>(accumulate)), __VA_ARGS__)
#define SERRATE_WGMMA_TYPED(n, ...) \
  if constexpr (kIsHalf<T>) SERRATE_WGMMA_ASM(n, "f16", __VA_ARGS__); else SERRATE_WGMMA_ASM(n, "bf16", __VA_ARGS__)

// d = a * b, plus d if `accumulate`. A is a descriptor or four registers; i0 to i6 number the operands after d.
#define SERRATE_WGMMA(n, i0, i1, i2, i3, i4, i5, i6)                                                        \
  template <class T, int kTransposeA, int kTransposeB>                                                      \
    requires(sizeof(T) == 2)                                                                                \
  __device__ __forceinline__ void wgmma(float (&d)[n / 2], uint64_t a, uint64_t b, bool accumulate) {       \
    SERRATE_WGMMA_TYPED(n, "%" #i0, "%" #i1 ", %" #i2 ", keep, 1, 1, %" #i3 ", %" #i4,                      \
                        "l"(a), "l"(b), "n"(kTransposeA), "n"(kTransposeB));                                \
  }                                                                                                         \
  template <class T, int kTransposeB>                                                                       \
  __device__ __forceinline__ void wgmma(float (&d)[n / 2], const uint32_t* a, uint64_t b, bool accumulate) { \
    SERRATE_WGMMA_TYPED(n, "%" #i0, "{%" #i1 ",%" #i2 ",%" #i3 ",%" #i4 "}, %" #i5 ", keep, 1, 1, %" #i6,   \
                        "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(kTransposeB));              \
  }

SERRATE_WGMMA(32, 16, 17, 18, 19, 20, 21, 22)
SERRATE_WGMMA(64, 32, 33, 34, 35, 36, 37, 38)
SERRATE_WGMMA(80, 40, 41, 42, 43, 44, 45, 46)
SERRATE_WGMMA(96, 48, 49, 50, 51, 52, 53, 54)
SERRATE_WGMMA(128, 64, 65, 66, 67, 68, 69, 70)
SERRATE_WGMMA(160, 80, 81, 82, 83, 84, 85, 86)
SERRATE_WGMMA(176, 88, 89, 90, 91, 92, 93, 94)
SERRATE_WGMMA(192, 96, 97, 98, 99, 100, 101, 102)
SERRATE_WGMMA(256, 128, 129, 130, 131, 132, 133, 134)
// clang-format on

}  // namespace serrate::cuda
