// The arguments of the C entries. The first byte chooses the entry, an operation if it is below 128.
// call.hpp says how the others are read.
#include "call.hpp"

using namespace fuzz;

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
