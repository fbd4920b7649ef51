// What int8_panels.cpp and an architecture's micro-kernel share. The micro-kernel defines:
//
// is_usable()         Whether the instruction set in use has its instructions.
// pack()              Writes one panel. Past the last column, that one is repeated; past the depth are zeros.
// find_corrections()  Whatever it needs to know of each left row, for all panels.
// multiply_rows()     Up to kBlockRows rows of a Strip, from `first` on, finished as AddTo or ScaleTo says.
#pragma once

#include "cpu/gemm/int8_panels.hpp"

namespace serrate::cpu::int8_kernel {

inline constexpr int kQuad = 4;

// kQuad places of the depth, for each of a panel's columns.
struct Step;

// Rows of the left-hand side against one panel, of which `columns` exist.
struct Strip {
  Int8Rows left;
  const int32_t* corrections;
  const Step* panel;
  int64_t depth, columns;
};

struct AddTo {
  uint32_t* sums;
  int64_t stride;
};

// out = sums * row_scales * scales + bias. The last two are readable to the panel's end.
struct ScaleTo {
  float* out;
  int64_t stride;
  const float *row_scales, *scales, *bias;
};

}  // namespace serrate::cpu::int8_kernel
