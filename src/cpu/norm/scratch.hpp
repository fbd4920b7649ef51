// The norms' scratch, in rows of the statistics type: the parameters come first, then the rows of each thread.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/norm/norm.hpp"

namespace serrate::cpu {

inline constexpr int kNormParameterRows = 3;
inline constexpr int kNormRowsPerThread = 2;
inline constexpr int kNormBackwardRowsPerThread = kNormRowsPerThread + NormBackwardProblem::kColumnSums;

inline int64_t busy_threads(const Context& context, const NormRows& problem) {
  return std::min<int64_t>(context.processors(), problem.rows);
}

inline int64_t norm_scratch_stride(const NormRows& problem) { return round_up<int64_t>(problem.width, 32); }

inline int64_t norm_scratch_bytes(const Context& context, const NormRows& problem, int thread_rows) {
  const int64_t rows = kNormParameterRows + thread_rows * busy_threads(context, problem);
  return rows * norm_scratch_stride(problem) * size_of(statistics_type(problem.dtype));
}

template <class Real>
class NormScratch {
 public:
  NormScratch(const NormRows& problem, const NormPlan& plan, int thread_rows)
      : data_(static_cast<Real*>(plan.row_scratch)), stride_(norm_scratch_stride(problem)), thread_rows_(thread_rows) {}

  Real* parameter(int index) const { return data_ + index * stride_; }
  Real* row(int64_t thread, int index) const {
    return parameter(kNormParameterRows) + (thread * thread_rows_ + index) * stride_;
  }

 private:
  Real* data_;
  int64_t stride_;
  int thread_rows_;
};

}  // namespace serrate::cpu
