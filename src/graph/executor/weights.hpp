#pragma once

#include <map>

#include "core/context.hpp"
#include "core/problems/linear.hpp"
#include "graph/executor/view.hpp"
#include "graph/ir/constant.hpp"
#include "graph/operators/layer.hpp"
#include "runtime/memory.hpp"

namespace serrate::graph {

// A linear layer's weight, in the form that its product reads fastest.
struct Weight {
  View values;  // [out, in], or a flat array of panels.
  View scales;  // [out], with 8-bit values.
  WeightLayout layout = WeightLayout::kStrided;
  Quantization form{};  // What its input needs too. It is known from the request on.
};

// Copies constants to a device, converting them there. The views own their memory.
class WeightLoader {
 public:
  explicit WeightLoader(std::shared_ptr<const Context> context);
  ~WeightLoader();
  WeightLoader(const WeightLoader&) = delete;
  WeightLoader& operator=(const WeightLoader&) = delete;

  // If no copy shares the constant's memory, this gives it back as it reads it. On the CPU, a large constant that has
  // the type already is kept rather than copied.
  View load(Constant constant, DType dtype);

  // finish() fills `result`. Those who ask for one constant in one form share it, though they be different programs.
  void request(const Constant& constant, DType dtype, View& result);
  void request(const Constant& constant, WeightForm form, Weight& result);
  // Loads the constants one by one, lets go of each, and waits until all have arrived.
  void finish();

 private:
  struct Requests {
    Constant constant;
    std::map<DType, std::vector<View*>> views{};
    std::map<WeightForm, std::vector<Weight*>> weights{};
  };

  Requests& requests_for(const Constant& constant);
  Weight load_weight(Constant constant, WeightForm form);
  View allocate(DType dtype, Integers shape) const;
  View borrow(Buffer& buffer, DType dtype, Integers shape) const;
  View upload(const Constant& constant);
  View copy(const View& from, View to) const;
  Weight quantize(const View& source, WeightForm form);
  View pack_panels(Constant& constant, const View& source, bool transposed) const;

  std::shared_ptr<const Context> context_;
  void* stream_;
  Buffer uploaded_, transposed_, unpacked_;
  std::map<std::tuple<const void*, DType, Integers>, Requests> requests_;
};

}  // namespace serrate::graph
