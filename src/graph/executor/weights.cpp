#include "graph/executor/weights.hpp"

#include "cpu/gemm/int8_panels.hpp"
#include "cpu/gemm/matmul.hpp"
#include "cpu/gemm/tile_product.hpp"
#include "graph/executor/dispatcher.hpp"
#include "ops/linear/linear.hpp"

namespace serrate::graph {
namespace {

// A larger weight is prepared in slices of about this size.
constexpr int64_t kSliceElements = 1 << 21;

}  // namespace

WeightLoader::WeightLoader(std::shared_ptr<const Context> context)
    : context_(std::move(context)), stream_(create_stream(*context_)) {}

WeightLoader::~WeightLoader() {
  try {
    destroy_stream(*context_, stream_);
  } catch (const std::exception&) {  // A failed device has shown already.
  }
}

View WeightLoader::allocate(DType dtype, Integers shape) const {
  Buffer buffer;
  View view = borrow(buffer, dtype, std::move(shape));
  view.hold = buffer.memory;
  return view;
}

View WeightLoader::borrow(Buffer& buffer, DType dtype, Integers shape) const {
  const int64_t bytes = count_elements(shape) * size_of(dtype);
  if (bytes > buffer.bytes) buffer = allocate_buffer(context_, bytes, stream_);
  return View::dense(buffer.memory.get(), dtype, std::move(shape));
}

// The view is good until the next call.
View WeightLoader::upload(const Constant& constant) {
  if (!context_->is_cuda()) return View::dense(const_cast<void*>(constant.data()), constant.dtype(), constant.shape());
  View view = borrow(uploaded_, constant.dtype(), constant.shape());
  copy_bytes(*context_, view.data, constant.data(), constant.bytes(), cuda::Copy::kToDevice, stream_);
  synchronize_stream(*context_, stream_);  // The constant may be freed next.
  return view;
}

View WeightLoader::copy(const View& from, View to) const {
  Dispatcher(*context_, nullptr, stream_, nullptr).copy(from, to);
  return to;
}

View WeightLoader::load(Constant constant, DType dtype) {
  View source = upload(constant);
  if (context_->is_cuda()) return copy(source, allocate(dtype, source.shape));
  if (dtype == source.dtype && reinterpret_cast<uintptr_t>(source.data) % Arena::kAlignment == 0) {
    source.hold = constant.share();
    return source;
  }
  View result = allocate(dtype, source.shape);
  const int64_t size = size_of(source.dtype);
  for (int64_t first = 0; first < constant.elements(); first += kSliceElements) {
    const int64_t count = lesser(kSliceElements, constant.elements() - first);
    copy(View::dense(source.data + first * size, source.dtype, {count}),
         View::dense(result.data + first * size_of(dtype), dtype, {count}));
    constant.discard(first * size, (first + count) * size);
  }
  return result;
}

Weight WeightLoader::load_weight(Constant constant, WeightForm form) {
  const auto [transposed, dtype, is_mixed] = form;
  const View source = upload(constant).transposed(transposed ? Integers{1, 0} : Integers{0, 1});
  if (size_of(dtype) == 1) return quantize(source, form);
  // A weight of very few columns would be mostly padding.
  const bool suits_panels =
      cpu::panel_floats(source.shape[1], source.shape[0]) <= 2 * source.elements() + kSliceElements;
  if (context_->is_cuda() || !suits_panels) return {copy(source, allocate(dtype, source.shape)), {}};
  return {pack_panels(constant, source, transposed), {}, WeightLayout::kPanels};
}

// The source may be int8 already.
Weight WeightLoader::quantize(const View& source, WeightForm form) {
  const int64_t columns = source.shape[0], depth = source.shape[1], panel_bytes = cpu::int8_panel_bytes(depth, columns);
  const bool packs = !context_->is_cuda() && form.dtype == DType::kInt8 && cpu::has_int8_panels() &&
                     panel_bytes <= 2 * source.elements() + kSliceElements;
  Weight weight{allocate(form.dtype, packs ? Integers{panel_bytes} : source.shape), {}};
  if (packs) weight.layout = WeightLayout::kPanels;
  if (source.dtype != form.dtype) weight.scales = allocate(DType::kFloat32, {columns});
  const int64_t step = round_up(ceil_div(kSliceElements, depth), packs ? cpu::kInt8PanelColumns : 1);
  for (int64_t first = 0; first < columns; first += step) {
    const int64_t count = lesser(step, columns - first);
    View rows = source.sliced({first, 0}, {1, 1}, {count, depth});
    const View bytes =
        packs ? borrow(unpacked_, form.dtype, rows.shape) : weight.values.sliced({first, 0}, {1, 1}, rows.shape);
    if (!weight.scales) {
      copy(rows, bytes);
    } else {
      if (form.transposed) rows = copy(rows, borrow(transposed_, rows.dtype, rows.shape));
      Dispatcher(*context_, nullptr, stream_, nullptr)
          .launch(QuantizeProblem{.dtype = rows.dtype,
                                  .rows = count,
                                  .width = depth,
                                  .x = {rows.data, depth},
                                  .out = {bytes.data, depth},
                                  .scale = {weight.scales.data + first * sizeof(float), 1},
                                  .form = {form.dtype, form.is_mixed}});
    }
    if (!packs) continue;
    cpu::pack_int8_panels({reinterpret_cast<const int8_t*>(bytes.data), count, depth}, depth,
                          weight.values.data + cpu::int8_panel_bytes(depth, first));
  }
  return weight;
}

// Panels are float32, so a 16-bit weight and its panels together would take three times its size.
View WeightLoader::pack_panels(Constant& constant, const View& source, bool transposed) const {
  const int64_t columns = source.shape[0], depth = source.shape[1];
  View panels = allocate(DType::kFloat32, {cpu::panel_floats(depth, columns)});
  const cpu::Matrix matrix(source.data, source.dtype, source.strides[1], source.strides[0]);
  const int64_t rows = constant.shape()[0], width = constant.shape()[1], row_bytes = constant.bytes() / rows;
  const int64_t step = round_up(ceil_div(kSliceElements, width), cpu::kPanelColumns);
  for (int64_t first = 0; first < rows; first += step) {
    const int64_t end = lesser(first + step, rows);
    auto* to = reinterpret_cast<float*>(panels.data);
    if (transposed) {
      cpu::pack_panels(*context_, matrix, depth, columns, to, first, end);
    } else {
      cpu::pack_panels(*context_, matrix.from(0, first), depth, end - first, to + first * depth, 0, depth);
    }
    if (end < rows) constant.discard(first * row_bytes, end * row_bytes);
  }
  return panels;
}

WeightLoader::Requests& WeightLoader::requests_for(const Constant& constant) {
  return requests_.try_emplace({constant.data(), constant.dtype(), constant.shape()}, Requests{constant}).first->second;
}

void WeightLoader::request(const Constant& constant, DType dtype, View& result) {
  requests_for(constant).views[dtype].push_back(&result);
}

void WeightLoader::request(const Constant& constant, WeightForm form, Weight& result) {
  if (size_of(form.dtype) == 1) result.form = {form.dtype, form.is_mixed};
  requests_for(constant).weights[form].push_back(&result);
}

void WeightLoader::finish() {
  for (; !requests_.empty(); requests_.erase(requests_.begin())) {
    Requests& wanted = requests_.begin()->second;
    size_t forms = wanted.views.size() + wanted.weights.size();
    const auto take = [&] { return --forms == 0 ? std::move(wanted.constant) : wanted.constant; };
    for (const auto& [form, results] : wanted.weights) {
      Weight weight = load_weight(take(), form);
      weight.form = results.front()->form;
      for (Weight* result : results) *result = weight;
    }
    for (const auto& [dtype, results] : wanted.views) {
      const View view = load(take(), dtype);
      for (View* result : results) *result = view;
    }
  }
  synchronize_stream(*context_, stream_);
}

}  // namespace serrate::graph
