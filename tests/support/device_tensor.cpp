#include "support/device_tensor.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <mutex>
#include <stdexcept>

#include "serrate/memory.h"

namespace harness {
namespace {

// Two values, so that a copy which overruns both an input and an output still shows.
constexpr uint8_t kInputGuard = 0xFF;
constexpr uint8_t kOutputGuard = 0xA5;

thread_local std::vector<DeviceTensor>* logged = nullptr;

std::shared_ptr<char> allocate_new(const Backend& backend, int64_t bytes) {
  serrate_buffer* buffer = nullptr;
  must(serrate_buffer_create(backend.context, bytes, &buffer));
  return {static_cast<char*>(serrate_buffer_address(buffer)), [buffer](char*) { serrate_buffer_destroy(buffer); }};
}

// Freeing a GPU's memory waits for all its work. So a stream's memory is kept, for later work on that stream alone.
std::shared_ptr<char> allocate_kept(const Backend& backend, int64_t bytes) {
  static std::mutex mutex;
  static auto& kept = *new std::multimap<std::pair<void*, int64_t>, std::shared_ptr<char>>;
  const std::pair key(backend.stream, static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(bytes))));
  const std::lock_guard lock(mutex);
  const auto found = kept.extract(key);
  const std::shared_ptr<char> memory = found ? found.mapped() : allocate_new(backend, key.second);
  return {memory.get(), [=](char*) {
            const std::lock_guard also_locked(mutex);
            kept.emplace(key, memory);
          }};
}

// Calls visit(index, element, count) for each run of adjacent elements, in row-major order.
template <class Visit>
void for_each_run(const serrate_tensor& tensor, uint8_t* first, Visit visit) {
  const int64_t elements = product(shape_of(tensor));
  const int64_t element_bytes = dtype_bytes(tensor.dtype);
  int outer_axes = tensor.rank;
  int64_t run = 1;
  while (outer_axes > 0 && tensor.strides[outer_axes - 1] == run) run *= tensor.shape[--outer_axes];
  for (int64_t index = 0; index < elements; index += run) {
    int64_t offset = 0;
    int64_t rest = index / run;
    for (int axis = outer_axes; axis-- > 0; rest /= tensor.shape[axis]) {
      offset += rest % tensor.shape[axis] * tensor.strides[axis];
    }
    visit(index, first + offset * element_bytes, run);
  }
}

void fill_elements(const serrate_tensor& tensor, uint8_t* first, uint8_t byte) {
  const int64_t element_bytes = dtype_bytes(tensor.dtype);
  for_each_run(tensor, first,
               [&](int64_t, uint8_t* run, int64_t count) { std::fill_n(run, count * element_bytes, byte); });
}

}  // namespace

Sizes strides_for(const Sizes& shape, int64_t gap, const Sizes& order) {
  Sizes strides(shape.size());
  int64_t stride = 1;
  for (size_t place = shape.size(); place-- > 0;) {
    const size_t axis = order.empty() ? place : static_cast<size_t>(order[place]);
    strides[axis] = stride;
    stride = stride * shape[axis] + (place + 1 == shape.size() ? gap : 0);
  }
  return strides;
}

std::shared_ptr<char> allocate(const Backend& backend, int64_t bytes) {
  constexpr int64_t kMostKeptBytes = 64 << 20;
  const bool is_lasting = std::ranges::any_of(backends(), [&](const Backend& known) {
    return known.is_gpu && known.context == backend.context && known.stream == backend.stream;
  });
  const bool is_kept = is_lasting && guard_bytes() > 0 && bytes > 0 && bytes <= kMostKeptBytes;
  return is_kept ? allocate_kept(backend, bytes) : allocate_new(backend, bytes);
}

int64_t guard_bytes() {
  static const int64_t bytes = (setting("SERRATE_TEST_GUARD_BYTES", 4096) + 255) / 256 * 256;
  return bytes;
}

TensorLog::TensorLog() { logged = &tensors_; }

TensorLog::~TensorLog() { logged = nullptr; }

const DeviceTensor& TensorLog::holder_of(const serrate_tensor& view) const {
  const auto found = std::ranges::find_if(tensors_, [&](const DeviceTensor& tensor) { return tensor.holds(view); });
  if (found == tensors_.end()) throw std::logic_error("the view is of no logged tensor");
  return *found;
}

DeviceTensor::DeviceTensor(const Backend& backend, int32_t dtype, const Sizes& shape, const Layout& layout,
                           uint8_t guard)
    : backend_(backend), raw_(shape_only(dtype, shape)), guard_(guard) {
  std::copy(layout.strides.begin(), layout.strides.end(), raw_.strides);
  first_byte_ = guard_bytes() + layout.misalignment * dtype_bytes(dtype);
  bytes_ = first_byte_ + span_bytes(raw_) + guard_bytes();
  memory_ = allocate(backend, bytes_);
  raw_.address = reinterpret_cast<intptr_t>(data());
  if (logged != nullptr) logged->push_back(*this);
}

void* DeviceTensor::data() const { return memory_.get() + first_byte_; }

DeviceTensor::Image DeviceTensor::download() const {
  if (bytes_ == 0) return {};
  Image image(static_cast<size_t>(bytes_));
  must(serrate_copy_to_host(backend_.context, image.data(), memory_.get(), bytes_, backend_.stream));
  return image;
}

void DeviceTensor::upload(const Image& image) const {
  must(serrate_copy_to_device(backend_.context, memory_.get(), image.data(), bytes_, backend_.stream));
}

void DeviceTensor::write(const Array& array) const {
  if (array.size() != product(shape_of(raw_))) throw std::logic_error("the array does not have the tensor's size");
  Image image(static_cast<size_t>(bytes_), guard_);
  const int64_t step = dtype_bytes(raw_.dtype);
  for_each_run(raw_, image.data() + first_byte_, [&](int64_t index, uint8_t* run, int64_t count) {
    for (int64_t i = 0; i < count; ++i) encode(raw_.dtype, array[index + i], run + i * step);
  });
  upload(image);
}

void DeviceTensor::poison() const {
  if (bytes_ == 0) return;
  Image image(static_cast<size_t>(bytes_), guard_);
  fill_elements(raw_, image.data() + first_byte_, is_float(raw_.dtype) ? 0xFF : 0x7F);
  upload(image);
}

Array DeviceTensor::read() const {
  if (raw_.dtype == SERRATE_DTYPE_NONE) return {};
  Image image = download();
  Array array = filled(raw_.dtype, shape_of(raw_));
  const int64_t step = dtype_bytes(raw_.dtype);
  for_each_run(raw_, image.data() + first_byte_, [&](int64_t index, const uint8_t* run, int64_t count) {
    for (int64_t i = 0; i < count; ++i) array[index + i] = decode(raw_.dtype, run + i * step);
  });
  const Verdict guards = check_guards(std::move(image));
  CHECK(guards);
  return array;
}

Verdict DeviceTensor::guards_intact() const { return check_guards(download()); }

Verdict DeviceTensor::check_guards(Image image) const {
  if (image.empty()) return {};
  fill_elements(raw_, image.data() + first_byte_, guard_);
  if (image[0] == guard_ && std::memcmp(image.data(), image.data() + 1, image.size() - 1) == 0) return {};
  const auto changed = std::find_if(image.begin(), image.end(), [&](uint8_t byte) { return byte != guard_; });
  return {text("%s: a guard byte was set to 0x%02x, %ld bytes from the start of %s %s with strides %s",
               backend_.name.c_str(), *changed, changed - image.begin() - first_byte_, dtype_name(raw_.dtype),
               list_text(shape_of(raw_)).c_str(), list_text({raw_.strides, raw_.strides + raw_.rank}).c_str())};
}

DeviceTensor input(const Backend& backend, const Array& array, const Layout& layout) {
  if (!array) return {};
  DeviceTensor tensor(backend, array.dtype, array.shape, layout, kInputGuard);
  tensor.write(array);
  return tensor;
}

DeviceTensor output(const Backend& backend, int32_t dtype, const Sizes& shape, const Layout& layout) {
  DeviceTensor tensor(backend, dtype, shape, layout, kOutputGuard);
  tensor.poison();
  return tensor;
}

DeviceTensor workspace_of(const Backend& backend, int64_t bytes) {
  DeviceTensor tensor = output(backend, kUInt8, {bytes}, {.misalignment = 1});
  must(serrate_fill(backend.context, tensor.data(), 0xFF, bytes, backend.stream));
  return tensor;
}

Sizes shape_of(const serrate_tensor& tensor) { return {tensor.shape, tensor.shape + tensor.rank}; }

int64_t span_bytes(const serrate_tensor& tensor) {
  if (tensor.dtype == SERRATE_DTYPE_NONE || product(shape_of(tensor)) == 0) return 0;
  int64_t span = 1;
  for (int axis = 0; axis < tensor.rank; ++axis) span += (tensor.shape[axis] - 1) * tensor.strides[axis];
  return span * dtype_bytes(tensor.dtype);
}

serrate_tensor slice(serrate_tensor tensor, int axis, int64_t begin, int64_t end) {
  tensor.address += begin * tensor.strides[axis] * dtype_bytes(tensor.dtype);
  tensor.shape[axis] = end - begin;
  return tensor;
}

serrate_tensor shape_only(int32_t dtype, const Sizes& shape) {
  return serrate_dense_tensor(nullptr, dtype, static_cast<int32_t>(shape.size()), shape.data());
}

}  // namespace harness
