#include "cpu/device.hpp"
#include "cpu/jagged/jagged.hpp"

namespace serrate::cpu {
namespace {

int64_t count_kept(const Mask& mask, int64_t segment) {
  int64_t kept = 0;
  for (int64_t position = 0; position < mask.positions; ++position) kept += mask.keeps(segment, position) ? 1 : 0;
  return kept;
}

}  // namespace

OffsetsPlan plan_jagged(const Context&, const OffsetsProblem&, Arena&) { return {}; }

void jagged(const Launch& launch, const OffsetsProblem& problem, const OffsetsPlan&) {
  for (int64_t list = 0; list < problem.lists; ++list) {
    const int64_t base = list * problem.offsets_list_stride;
    int64_t total = 0;
    problem.offsets.set(0, 0, base);
    for (int64_t index = 0; index < problem.count; ++index) {
      const int64_t length = problem.mask ? count_kept(problem.mask, index) : problem.length(list, index);
      if (length < 0) report_fault(launch, {kBadLength, 0, list * problem.count + index, length});
      if (length > problem.offsets.largest() - total) {
        report_fault(launch, {kTotalTooLarge, 0, list * (problem.count + 1) + index + 1, 0});
      }
      total += length;
      problem.offsets.set(index + 1, total, base);
    }
  }
}

}  // namespace serrate::cpu
