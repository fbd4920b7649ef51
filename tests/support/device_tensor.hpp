// Tensors on a back end's device, with guard bytes before, after and between their elements.
#pragma once

#include <memory>

#include "support/array.hpp"
#include "support/backend.hpp"

namespace harness {

struct Layout {
  Sizes strides = {};        // In elements. Empty means row-major with no gaps.
  int64_t misalignment = 0;  // Elements from a 256-byte boundary to the first element.
};

// Strides that store the axes in `order`, outermost first (by default, as they come), with `gap` unused elements
// after each run of the innermost axis.
Sizes strides_for(const Sizes& shape, int64_t gap = 0, const Sizes& order = {});

// Device memory that is neither cleared nor guarded. It is for tensors too big to have a copy on the host.
std::shared_ptr<char> allocate(const Backend& backend, int64_t bytes);

// Of each outer guard. SERRATE_TEST_GUARD_BYTES=0 drops them, so that a memory checker sees reads past either end too.
int64_t guard_bytes();

// Copies share their memory.
class DeviceTensor {
 public:
  DeviceTensor() = default;  // An absent tensor.
  DeviceTensor(const Backend& backend, int32_t dtype, const Sizes& shape, const Layout& layout, uint8_t guard);

  const serrate_tensor& raw() const { return raw_; }
  operator serrate_tensor() const { return raw_; }  // NOLINT(google-explicit-constructor)
  void* data() const;

  // Replaces the elements and renews the guards.
  void write(const Array& array) const;
  // Sets every element to NaN, or to bytes of 0x7F if the type has none.
  void poison() const;
  // Waits for the stream and returns the elements. A changed guard byte fails the test case.
  Array read() const;
  Verdict guards_intact() const;

  // Every byte, with the guards.
  using Image = std::vector<uint8_t>;
  Image download() const;
  void upload(const Image& image) const;
  // Where a view starts among those bytes.
  int64_t place_of(const serrate_tensor& view) const {
    return view.address - reinterpret_cast<intptr_t>(memory_.get());
  }
  bool holds(const serrate_tensor& view) const { return place_of(view) >= 0 && place_of(view) < bytes_; }

 private:
  Verdict check_guards(Image image) const;

  Backend backend_;
  serrate_tensor raw_{};
  std::shared_ptr<char> memory_;
  int64_t bytes_ = 0;
  int64_t first_byte_ = 0;
  uint8_t guard_ = 0;
};

// While one exists, it keeps every tensor that its thread makes.
class TensorLog {
 public:
  TensorLog();
  ~TensorLog();
  TensorLog(const TensorLog&) = delete;
  TensorLog& operator=(const TensorLog&) = delete;

  // The tensor in which a view starts.
  const DeviceTensor& holder_of(const serrate_tensor& view) const;

 private:
  std::vector<DeviceTensor> tensors_;
};

// The guards of an input read as NaN, so using them shows. An absent array gives an absent tensor.
DeviceTensor input(const Backend& backend, const Array& array, const Layout& layout = {});
// Poisoned.
DeviceTensor output(const Backend& backend, int32_t dtype, const Sizes& shape, const Layout& layout = {});
// Bytes of 0xFF, at the worst alignment.
DeviceTensor workspace_of(const Backend& backend, int64_t bytes);

Sizes shape_of(const serrate_tensor& tensor);
// From the first element to the end of the last; 0 if there is none.
int64_t span_bytes(const serrate_tensor& tensor);
// Entries [begin, end) of one axis.
serrate_tensor slice(serrate_tensor tensor, int axis, int64_t begin, int64_t end);
// A dense tensor with no memory, for a workspace query.
serrate_tensor shape_only(int32_t dtype, const Sizes& shape);

}  // namespace harness
