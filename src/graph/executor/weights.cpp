#include "graph/executor/weights.hpp"

#include "graph/executor/dispatcher.hpp"
#include "ops/linear.hpp"

namespace serrate::graph {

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
  if (bytes > buffer.bytes) buffer = allocate_buffer(context_, bytes);
  return View::dense(buffer.memory.get(), dtype, std::move(shape));
}

// The view is good until the next call.
View WeightLoader::upload(const Constant& constant) {
  if (!context_->is_cuda()) return View::dense(const_cast<void*>(constant.data()), constant.dtype(), constant.shape());
  View view = borrow(uploaded_, constant.dtype(), constant.shape());
  copy_bytes(*context_, view.data, constant.data(), constant.bytes(), cuda::Copy::kToDevice, stream_);
  return view;
}

View WeightLoader::copy(const View& from, View to) const {
  Dispatcher(*context_, nullptr, stream_, nullptr).copy(from, to);
  return to;
}

View WeightLoader::load(const Constant& constant, DType dtype) {
  return copy(upload(constant), allocate(dtype, constant.shape()));
}

Weight WeightLoader::load_weight(const Constant& constant, bool transposed, DType dtype) {
  View source = upload(constant).transposed(transposed ? Integers{1, 0} : Integers{0, 1});
  const int64_t columns = source.shape[0], depth = source.shape[1];
  Weight weight;
  if (dtype == DType::kInt8) {
    if (transposed) source = copy(source, borrow(transposed_, source.dtype, source.shape));
    weight.values = allocate(dtype, source.shape);
    weight.scales = allocate(DType::kFloat32, {columns});
    Dispatcher(*context_, nullptr, stream_, nullptr)
        .launch(QuantizeProblem{
            source.dtype, columns, depth, {source.data, depth}, {weight.values.data, depth}, {weight.scales.data, 1}});
  } else if (context_->is_cuda()) {
    weight.values = copy(source, allocate(dtype, source.shape));
  } else {
    weight.values = allocate(DType::kFloat32, {cpu::panel_floats(depth, columns)});
    weight.in_panels = true;
    cpu::pack_panels(*context_, {source.data, source.dtype, source.strides[1], source.strides[0]}, depth, columns,
                     reinterpret_cast<float*>(weight.values.data));
  }
  return weight;
}

void WeightLoader::finish() const { synchronize_stream(*context_, stream_); }

}  // namespace serrate::graph
