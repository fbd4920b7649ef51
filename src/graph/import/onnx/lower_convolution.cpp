// ONNX's Conv, as products of the input's windows with the weights, and the operators that go with it.
#include <algorithm>

#include "graph/import/onnx/microsoft.hpp"
#include "serrate/norm.h"

namespace serrate::graph::onnx {
namespace {

// Each tap of a window is a copy of the input. A larger kernel is summed in parts, to bound that memory.
constexpr int64_t kTapsAtOnce = 16;
constexpr int64_t kMostParts = 256;

// The windows along one spatial axis.
struct Windows {
  Dim size, count, before;  // The input's size, the output's, and the padding at the start.
  int64_t kernel, stride, dilation;
  bool is_padded;

  bool are_patches() const { return !is_padded && stride == kernel && (dilation == 1 || kernel == 1); }
};

Integers counts_of(Call& call, const char* name, size_t count, int64_t least) {
  Integers values = call.attribute(name, Integers(count, least));
  require(values.size() == count && std::ranges::min(values) >= least, "its {} are {}; it needs {}, each at least {}",
          name, text_of(to_shape(values)), count, least);
  return values;
}

std::vector<Windows> windows_of(Call& call, const Shape& sizes, const Integers& kernel) {
  const size_t axes = kernel.size();
  const Integers strides = counts_of(call, "strides", axes, 1), dilations = counts_of(call, "dilations", axes, 1);
  const Integers pads = counts_of(call, "pads", 2 * axes, 0);
  const auto mode = call.attribute<std::string>("auto_pad", "NOTSET");
  const bool is_same = mode == "SAME_UPPER" || mode == "SAME_LOWER";
  require(is_same || mode == "NOTSET" || mode == "VALID", "auto_pad must be NOTSET, VALID, SAME_UPPER or SAME_LOWER");
  require(mode == "NOTSET" || std::ranges::max(pads) == 0, "it has both pads and auto_pad");
  std::vector<Windows> all;
  for (size_t i = 0; i < axes; ++i) {
    const Dim size = sizes[i], span = Dim(kernel[i] - 1) * dilations[i] + 1;
    Dim before = pads[i], padding = before + pads[axes + i];
    Dim count = (size + padding - span + strides[i]) / strides[i];
    if (is_same) {
      count = (size + strides[i] - 1) / strides[i];
      padding = max((count - 1) * strides[i] + span - size, 0);
      before = (mode == "SAME_UPPER" ? padding : padding + 1) / 2;
    }
    call.check(1 - is_less(size + padding, span), "the kernel must fit the padded input");
    all.push_back({size, count, before, kernel[i], strides[i], dilations[i], padding != 0});
  }
  return all;
}

// x [batch, channels, sizes...] as [batch, windows, channels * taps], where no two windows overlap.
Value* patches_of(Call& call, Value* x, const std::vector<Windows>& windows) {
  Shape split = {x->size(0), x->size(1)}, rows = {x->size(0), 1, x->size(1)};
  Integers order = {0}, inner = {1};
  for (int i = 0; i < std::ssize(windows); ++i) {
    const Windows& along = windows[i];
    x = call.slice(x, 2 + i, 0, along.count * along.kernel);
    split.insert(split.end(), {along.count, along.kernel});
    order.push_back(2 + 2 * i);
    inner.push_back(3 + 2 * i);
    rows = {rows[0], rows[1] * along.count, rows[2] * along.kernel};
  }
  order.insert(order.end(), inner.begin(), inner.end());
  return call.reshape(call.transpose(call.reshape(x, split), order), rows);
}

// [windows, taps]: the row-major place in the input that each tap reads, or `outside`.
Value* places_of(Call& call, const std::vector<Windows>& windows, const Dim& outside) {
  const auto axes = static_cast<int>(windows.size());
  const auto with = [&](Op op, Value* x, const Dim& size) { return call.add(op, {x, call.size(size)}); };
  Value *places = call.size(0), *is_inside = nullptr;
  for (int i = 0; i < axes; ++i) {
    const Windows& along = windows[i];
    Value* starts = with(Op::kMultiply, call.positions(along.count, i, 2 * axes), along.stride);
    Value* taps = with(Op::kMultiply, call.positions(along.kernel, axes + i, 2 * axes), along.dilation);
    Value* place = call.add(Op::kAdd, {with(Op::kSubtract, starts, along.before), taps});
    places = call.add(Op::kAdd, {with(Op::kMultiply, places, along.size), place});
    if (!along.is_padded) continue;
    Value* fits = call.is_within(place, along.size);
    is_inside = is_inside == nullptr ? fits : call.add(Op::kAnd, {is_inside, fits});
  }
  if (is_inside != nullptr) places = call.add(Op::kWhere, {is_inside, places, call.size(outside)});
  return call.reshape(places, flattened(places->shape(), axes));
}

// x [batch, channels, places] and weight [filters, channels / groups, taps] give [batch, windows, filters].
Value* convolve(Call& call, Value* x, Value* weight, int64_t groups, const std::vector<Windows>& windows) {
  const DType dtype = x->dtype();
  const Dim batch = x->size(0);
  const int64_t filters = weight->size(0).constant(), depth = weight->size(1).constant();
  const int64_t taps = weight->size(2).constant();
  const int64_t at_once = std::max(kTapsAtOnce * std::max<int64_t>(filters / groups / depth, 1), taps / kMostParts + 1);
  const bool is_depthwise = groups > 1 && depth == 1 && filters == groups;
  if (size_of(dtype) == 2 && (is_depthwise || taps > at_once)) {
    x = call.cast(x, DType::kFloat32);
    weight = call.cast(weight, DType::kFloat32);
  }
  Value* places = places_of(call, windows, x->size(2));
  const Dim count = places->size(0);
  // Channels go last, so that a tap reads a whole row. Padding is one more row, of zeros.
  const bool is_grouped = groups > 1 && !is_depthwise;
  x = is_grouped ? call.transpose(call.reshape(x, {batch, groups, depth, x->size(2)}), {0, 1, 3, 2})
                 : call.transpose(x, {0, 2, 1});
  const int axis = x->rank() - 2;
  if (std::ranges::any_of(windows, &Windows::is_padded)) x = call.append(x, axis, call.scalar(x->dtype(), 0));

  Value* sum = nullptr;
  for (int64_t first = 0; first < taps; first += at_once) {
    const int64_t taken = std::min(at_once, taps - first), width = taken * depth;
    Value* rows = call.add(Op::kGather, {x, call.slice(places, 1, first, taken)}, {{"axis", axis}});
    Value *factors = call.transpose(call.slice(weight, 2, first, taken), {0, 2, 1}), *part = nullptr;
    if (is_depthwise) {
      part = call.add(Op::kMultiply, {rows, call.transpose(call.reshape(factors, {filters, taken}), {1, 0})});
      part = call.add(Op::kReduceSum, {part}, {{"shape", Shape{batch, count, 1, filters}}});
    } else if (is_grouped) {
      factors = call.transpose(call.reshape(factors, {groups, filters / groups, width}), {0, 2, 1});
      part = call.add(Op::kMatMul, {call.reshape(rows, {batch, groups, count, width}), factors});
      part = call.transpose(part, {0, 2, 1, 3});
    } else {
      factors = call.transpose(call.reshape(factors, {filters, width}), {1, 0});
      part = call.add(Op::kMatMul, {call.reshape(rows, {batch, count, width}), factors});
    }
    sum = sum == nullptr ? part : call.add(Op::kAdd, {sum, part});
  }
  return call.cast(call.reshape(sum, {batch, count, filters}), dtype);
}

Value* convolution(Call& call, Value* x, Value* weight, Value* bias) {
  require(is_float(x->dtype()) && weight->dtype() == x->dtype() && x->rank() >= 3 && weight->rank() == x->rank(),
          "its input is {} and its weight {}; they must be floats of one type and one rank, at least 3", x->type.text(),
          weight->type.text());
  const std::optional<Integers> sizes = to_integers(weight->shape());
  require_supported(x->rank() <= 5 && sizes && count_elements(*sizes) > 0,
                    "the weight must have fixed sizes, none of them 0, and at most three spatial axes");
  const Integers kernel(sizes->begin() + 2, sizes->end());
  require(call.attribute("kernel_shape", kernel) == kernel, "kernel_shape is not that of {}", weight->type.text());
  const int64_t groups = call.integer("group", 1), filters = (*sizes)[0];
  require(groups > 0 && filters % groups == 0 && is_equal(x->size(1), weight->size(1) * groups) != 0,
          "its weight, {}, does not fit {} with group = {}", weight->type.text(), x->type.text(), groups);
  const Dim channels = weight->size(1) * groups;
  call.assume_equal(x->size(1), channels);
  x = call.slice(x, 1, 0, channels);
  const Shape spatial(x->shape().begin() + 2, x->shape().end());
  const std::vector<Windows> windows = windows_of(call, spatial, kernel);

  Value* y = nullptr;
  if (groups == 1 && std::ranges::all_of(windows, &Windows::are_patches)) {
    Value* matrix = call.reshape(weight, flattened(weight->shape(), 1));
    y = call.add(Op::kMatMul, {patches_of(call, x, windows), call.transpose(matrix, {1, 0})});
  } else {
    y = convolve(call, call.reshape(x, {x->size(0), channels, product(spatial)}),
                 call.reshape(weight, {filters, weight->size(1), count_elements(kernel)}), groups, windows);
  }
  if (bias != nullptr) y = call.add(Op::kAdd, {y, call.reshape(bias, {filters})});
  // A patch embedding goes on to undo both of these, and so they cancel.
  Shape shape = {y->size(0), filters};
  for (const Windows& along : windows) shape.push_back(along.count);
  return call.reshape(call.transpose(y, {0, 2, 1}), shape);
}

Values conv(Call& call) { return {convolution(call, call.input(0), call.input(1), call.optional(2))}; }

// In float32, which holds sums of up to 2^24 exactly.
Values conv_integer(Call& call) {
  const auto centred = [&](int index) {
    Value *x = call.input(index), *zero_point = call.optional(index + 2);
    require(x->dtype() == DType::kInt8 || x->dtype() == DType::kUInt8, "its inputs must be int8 or uint8");
    if (zero_point != nullptr && zero_point->rank() == 1 && x->rank() > 0) {
      Shape by_filter(x->rank(), 1);
      by_filter[0] = zero_point->size(0);
      zero_point = call.reshape(zero_point, by_filter);
    }
    return dequantize(call, {x, call.scalar(DType::kFloat32, 1), zero_point});
  };
  return {call.cast(convolution(call, centred(0), centred(1), nullptr), DType::kInt32)};
}

Values global_average_pool(Call& call) {
  Value* x = call.input(0);
  require(is_float(x->dtype()) && x->rank() >= 2, "it takes floats, [batch, channels, sizes...]");
  Shape shape = x->shape();
  std::fill(shape.begin() + 2, shape.end(), 1);
  return {call.add(Op::kReduceMean, {x}, {{"shape", shape}})};
}

Values instance_norm(Call& call) {
  Value *x = call.input(0), *scale = call.input(1), *bias = call.input(2);
  require(x->rank() >= 3 && scale->rank() == 1 && bias->rank() == 1,
          "it takes [batch, channels, sizes...], and a scale and a bias for each channel");
  const double epsilon = call.number("epsilon", 1e-5);
  require(epsilon >= 0, "epsilon is {}; it must not be negative", epsilon);
  call.match(x, 1, scale, 0);
  const Shape shape = x->shape();
  Value* y = call.add(Op::kNorm, {call.reshape(x, {shape[0], shape[1], flattened(shape, 2)[1]})},
                      {{"kind", int64_t{SERRATE_NORM_LAYER}}, {"epsilon", epsilon}});
  y = call.add(Op::kMultiply, {y, call.reshape(scale, {shape[1], 1})});
  return {call.reshape(call.add(Op::kAdd, {y, call.reshape(bias, {shape[1], 1})}), shape)};
}

constexpr Lowering kLowerings[] = {
    {"Conv", conv, 3},
    {"ConvInteger", conv_integer, 4, 10},
    {"GlobalAveragePool", global_average_pool, 1, 1},
    {"InstanceNormalization", instance_norm, 3},
};

}  // namespace

std::span<const Lowering> convolution_lowerings() { return kLowerings; }

}  // namespace serrate::graph::onnx
