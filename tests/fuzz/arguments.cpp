// The arguments of the C entries. The first byte chooses the entry, an operation if it is below 128.
// call.hpp says how the others are read.
#include "operations/family.hpp"

using namespace fuzz;

namespace {

// A saved input names its operation by its place here.
std::span<const Entry> operations() {
  static const std::vector<Entry> all = [] {
    std::vector<Entry> joined;
    for (const auto family : {attention_operations(), block_operations(), norm_operations(), linear_operations(),
                              jagged_operations(), hstu_operations()}) {
      joined.insert(joined.end(), family.begin(), family.end());
    }
    return joined;
  }();
  return all;
}

}  // namespace

// A description that never gets past the checks would fuzz nothing.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  for (const Entry& operation : operations()) {
    Call plainest({});
    operation.call(plainest);
    expect(plainest.succeeded(), "each operation's plainest call succeeds", operation.name);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Call call({data, size});
  const int chosen = call.byte();
  const std::span<const Entry> entries = chosen < 128 ? operations() : other_entries();
  entries[chosen % 128 % entries.size()].call(call);
  return 0;
}
