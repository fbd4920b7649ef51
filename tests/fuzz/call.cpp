#include "call.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>

namespace fuzz {

int Call::byte() {
  if (bytes_.empty()) return 0;
  const int value = bytes_[0];
  bytes_ = bytes_.subspan(1);
  return value;
}

std::string Call::line() {
  std::string text;
  for (int letter = byte(); letter != 0 && letter != '\n'; letter = byte()) text += static_cast<char>(letter);
  return text;
}

int64_t Call::extreme() {
  constexpr int kBits[] = {0, 16, 24, 28, 30, 31, 32, 40, 48, 52, 55, 56, 60, 62, 63, 63};
  const int drawn = byte();
  const uint64_t value = (uint64_t{1} << kBits[drawn % 16]) + (drawn >> 4 & 3) - 1;
  return static_cast<int64_t>(drawn >= 192 ? 0 - value : value);
}

int64_t Call::size() {
  constexpr int64_t kSizes[] = {2,  1,  0,  3,  4,  5,  7,   8,   1,   2,   9,   15,  16,  17,
                                31, 32, 33, 63, 64, 65, 127, 129, 256, 257, 320, 512, 576, 577};
  const int drawn = byte();
  return drawn >= kTwist ? extreme() : kSizes[drawn % (drawn < 144 ? 10 : std::size(kSizes))];
}

Sizes Call::sizes(int most) {
  Sizes drawn((byte() + 1) % (most + 1));
  for (int64_t& each : drawn) each = size();
  return drawn;
}

void Call::option(double& field) {
  constexpr double kExtremes[] = {NAN,    INFINITY, -INFINITY, -1,      -0.0,   DBL_MIN, DBL_MAX,     -DBL_MAX,
                                  0x1p31, 0x1p63,   -0x1p63,   FLT_MAX, 1e-320, 1e-45,   1 - 0x1p-53, 300};
  const int drawn = byte();
  field = drawn >= kTwist ? kExtremes[drawn - kTwist] : drawn % 9 / 8.0;
}

// Layouts that most operations take: axes in another order, gaps, and repeats.
void Call::lay_out(serrate_tensor& tensor) {
  const int layout = byte();
  if (layout < 128 || tensor.rank == 0) return;
  const int axis = layout % tensor.rank, other = (axis + 1) % tensor.rank;
  if (layout < 176) {
    const int64_t gap = 1 + layout / 8 % 3;
    int64_t stride = 1;
    for (int each = tensor.rank; each-- > 0; stride = times(stride, tensor.shape[each])) {
      if (each == axis) stride = plus(stride, gap);
      tensor.strides[each] = stride;
    }
  } else if (layout < 224) {
    std::swap(tensor.shape[axis], tensor.shape[other]);
    tensor = serrate_dense_tensor(nullptr, tensor.dtype, tensor.rank, tensor.shape);
    std::swap(tensor.shape[axis], tensor.shape[other]);
    std::swap(tensor.strides[axis], tensor.strides[other]);
  } else {
    tensor.strides[axis] = 0;
  }
}

void Call::twist(serrate_tensor& tensor) {
  const int kind = byte(), axis = tensor.rank == 0 ? 0 : byte() % tensor.rank;
  switch (kind % 9) {
    case 0:
      return option(tensor.dtype, 12);
    case 1:
      tensor.shape[axis] = plus(tensor.shape[axis], flip() ? 1 : -1);
      break;
    case 2:
      tensor.shape[axis] = size();
      break;
    case 3:
      tensor.strides[axis] = size();
      return;
    case 4:
      std::fill(tensor.shape + tensor.rank, tensor.shape + SERRATE_MAX_RANK, byte() % 3);
      option(tensor.rank, SERRATE_MAX_RANK + 2);
      break;
    case 5:
      // What lies past the rank is to be ignored.
      std::fill(tensor.shape + tensor.rank, tensor.shape + SERRATE_MAX_RANK, extreme());
      std::fill(tensor.strides + tensor.rank, tensor.strides + SERRATE_MAX_RANK, extreme());
      return;
    case 6:
      option(tensor.device_type, 4);
      return option(tensor.device_index, 2);
    case 7:
      tensor.strides[axis] = extreme();
      return;
    default:
      tensor.dtype = SERRATE_DTYPE_NONE;
      return;
  }
  if (flip() && tensor.rank >= 0) tensor = serrate_dense_tensor(nullptr, tensor.dtype, tensor.rank, tensor.shape);
}

bool Call::add(serrate_tensor& field, int32_t dtype, const Sizes& shape, bool is_input) {
  field = serrate_dense_tensor(nullptr, dtype, std::min<int32_t>(std::ssize(shape), SERRATE_MAX_RANK), shape.data());
  lay_out(field);
  if (twists()) twist(field);
  Operand& operand = operands_.emplace_back(Operand{&field, nullptr, 0, is_input});
  // A tensor that cannot be given its memory keeps a null address, so only the workspace query accepts it.
  const std::optional<int64_t> bytes = small_span(field);
  const int place = byte();
  if (!bytes || place == 255 || (*bytes == 0 && place % 2 == 0)) return false;
  if (place >= 248) {
    Operand& host = operands_[byte() % operands_.size()];
    if (host.data != nullptr && host.bytes >= *bytes) {
      field.address = reinterpret_cast<intptr_t>(host.data + (flip() ? host.bytes - *bytes : 0));
      host.is_input = false;
      return false;
    }
  }
  operand.bytes = *bytes;
  operand.data = memory_.allocate(*bytes, place == kTwist ? 1 : place % 4 * element_bytes(field.dtype));
  write_noise(operand.data, *bytes, field.dtype, place >= 192);
  field.address = reinterpret_cast<intptr_t>(operand.data);
  return true;
}

void Call::input(serrate_tensor& field, int32_t dtype, const Sizes& shape) { add(field, dtype, shape, true); }

void Call::output(serrate_tensor& field, int32_t dtype, const Sizes& shape, const serrate_tensor* in_place) {
  if (in_place == nullptr || !flip()) {
    add(field, dtype, shape, false);
    return;
  }
  field = *in_place;
  for (Operand& operand : operands_) operand.is_input &= operand.field != in_place;
  operands_.push_back({&field, nullptr, 0, false});
}

void Call::first_columns(serrate_tensor& field, const serrate_tensor& whole, int64_t columns) {
  field = whole;
  if (field.rank > 0 && field.rank <= SERRATE_MAX_RANK) {
    field.shape[field.rank - 1] = std::min(field.shape[field.rank - 1], columns);
  }
  operands_.push_back({&field, nullptr, 0, false});
}

void Call::maybe_input(serrate_tensor& field, int32_t dtype, const Sizes& shape) {
  if (flip()) input(field, dtype, shape);
}

void Call::maybe_output(serrate_tensor& field, int32_t dtype, const Sizes& shape) {
  if (flip()) output(field, dtype, shape);
}

void Call::indices(serrate_tensor& field, const Sizes& shape, int64_t most, int32_t dtype) {
  if (!add(field, dtype != 0 ? dtype : index_type(), shape, true)) return;
  Sizes values(std::min<int64_t>(*small_count(field), 6));
  for (int64_t& value : values) {
    const int drawn = byte();
    value = drawn < kTwist ? std::max<int64_t>(most, 0) - drawn % (std::clamp<int64_t>(most, 0, 255) + 1)
            : drawn == 255 ? plus(most, 1)
                           : extreme();
  }
  write_integers(field, values);
}

void Call::offsets(serrate_tensor& field, int64_t batch, int64_t rows) {
  if (!add(field, index_type(), {plus(batch, 1)}, true)) return;
  Sizes values(*small_count(field));
  if (values.empty()) return;
  // An even split, in which the first few cuts move.
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int drawn = i < 6 ? byte() : 0;
    const double share = drawn == 0 ? i / std::max(1.0, values.size() - 1.0) : drawn / 256.0;
    values[i] = share == 1 ? rows : static_cast<int64_t>(share * static_cast<double>(rows));
  }
  std::sort(values.begin(), values.end());
  for (int twisted = 0; twisted < 3 && twists(); ++twisted) {
    int64_t& value = values[byte() % values.size()];
    value = flip() ? plus(rows, byte() % 3 - 1) : size();
  }
  write_integers(field, values);
}

void* Call::versioned(void* value, int64_t bytes) {
  int64_t claimed = bytes;
  if (twists()) claimed = flip() ? bytes + 64 - 8 * (byte() * (bytes / 2048 + 1)) : size();
  const int64_t held = claimed >= 8 && claimed <= 1 << 17 ? claimed : 8;
  for (const Operand& operand : operands_) {
    // A tensor that is cut short describes other memory than it was given.
    const int64_t start = reinterpret_cast<intptr_t>(operand.field) - reinterpret_cast<intptr_t>(value);
    if (start < held && held < start + int64_t{sizeof(serrate_tensor)}) operand.field->address = 0;
  }
  char* copy = memory_.allocate(held);
  std::memcpy(copy, value, std::min(held, bytes));
  std::memcpy(copy, &claimed, sizeof claimed);
  if (held > bytes) copy[held - 1] = static_cast<char>(flip());
  return copy;
}

void Call::run(const std::function<serrate_error*(int64_t*)>& query,
               const std::function<serrate_error*(void*, int64_t)>& operation) {
  constexpr int64_t kMostWorkspace = 8 << 20;
  int64_t needed = 0;
  const bool is_sized = succeeds(query(&needed));
  expect(needed >= 0, "a workspace's size is not negative");
  const int64_t given = needed > kMostWorkspace ? 64 : needed > 0 && twists() ? needed - 1 : needed;
  char* workspace = memory_.allocate(given, byte());
  std::memset(workspace, 0xFF, given);

  std::vector<std::string> before;
  for (const Operand& operand : operands_) before.emplace_back(operand.data, operand.data + operand.bytes);
  const int32_t code = code_of(operation(workspace, given));
  succeeded_ = code == SERRATE_OK;
  expect(is_sized || !succeeded_, "a call that its workspace query refuses is refused");
  expect(given == needed || !succeeded_, "a workspace that is too small is refused");
  const bool is_refused = code == SERRATE_ERROR_INVALID_ARGUMENT || code == SERRATE_ERROR_UNSUPPORTED;
  for (size_t i = 0; i < operands_.size(); ++i) {
    const Operand& operand = operands_[i];
    if (operand.data == nullptr || before[i] == std::string_view(operand.data, operand.bytes)) continue;
    expect(!operand.is_input, "inputs are left as they were");
    expect(!is_refused, "a refused call writes nothing");
  }
}

}  // namespace fuzz
