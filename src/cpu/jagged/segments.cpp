#include "cpu/jagged/segments.hpp"

#include "cpu/device.hpp"

namespace serrate::cpu {

void check_offsets(const Launch& launch, const Segments& segments, int64_t kind) {
  for (int64_t index = 0; index <= segments.count; ++index) {
    if (const Fault fault = segments.check_offset(index, kind)) report_fault(launch, fault);
  }
}

int64_t locate_blocks(const Launch& launch, const Segments& segments, const Blocks& blocks, int64_t* starts) {
  int64_t end = 0;
  for (int64_t index = 0; index < segments.count; ++index) {
    const int64_t length = segments[index].length;
    if (const Fault fault = blocks.check(index, end, length)) report_fault(launch, fault);
    starts[index] = end;
    end += length * length;
  }
  return end;
}

void zero_unused_rows(const Context& context, const Segments& segments, const Rows& out, DType dtype, int64_t width) {
  if (width == 0) return;
  const auto zero = [&](int64_t first, int64_t end) {
    fill_zeros(Matrix(out.data, dtype, out.row_stride).from(first), end - first, width);
  };
  zero(0, segments.offsets[0]);
  zero(segments.offsets[segments.count], segments.rows);
  if (segments.max_length >= segments.rows) return;
  parallel_for(context, segments.count, [&](int64_t index, int) {
    const Segment segment = segments[index];
    zero(segment.first + segment.used, segment.first + segment.length);
  });
}

}  // namespace serrate::cpu
