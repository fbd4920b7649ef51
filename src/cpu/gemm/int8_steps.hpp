// The loops on either side of an INT8 product.
#pragma once

#include <cstdint>

namespace serrate::cpu {

// hadamard() on each block of kMixedChannels.
void mix_channels(float* values, int64_t count);
// The bits of the largest magnitude. Magnitudes are ordered like their bits, with NaN above all.
int32_t largest_magnitude_bits(const float* values, int64_t count);

void quantize_values(const float* values, int64_t count, float scale, int8_t* out);

// out[i] = sums[i] * row_scale * scales[i] + bias[i]
void scale_sums(const int32_t* sums, int64_t count, float row_scale, const float* scales, const float* bias,
                float* out);

}  // namespace serrate::cpu
