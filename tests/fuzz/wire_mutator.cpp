#include "wire_mutator.hpp"

#include <cstring>
#include <optional>
#include <random>
#include <vector>

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace fuzz {
namespace {

enum Encoding { kVarint = 0, kBytes = 2, kFixed32 = 5 };

// There is no schema: bytes that parse as a message are taken for one, and then have `fields` instead.
struct Field {
  uint64_t key = 0;
  uint64_t integer = 0;
  std::string bytes;
  std::vector<Field> fields;
};
using Fields = std::vector<Field>;

std::optional<uint64_t> take_varint(std::string_view& text) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !text.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(text[0]);
    text.remove_prefix(1);
    value |= uint64_t{byte & 127U} << shift;
    if (byte < 128) return value;
  }
  return {};
}

Fields parse(std::string_view text, int depth) {
  Fields fields;
  while (!text.empty() && depth > 0) {
    Field& field = fields.emplace_back();
    field.key = take_varint(text).value_or(0);
    const uint64_t encoding = field.key & 7;
    if (field.key < 8 || field.key >= 256) return {};
    const std::optional<uint64_t> number = encoding == kVarint || encoding == kBytes ? take_varint(text)
                                           : encoding == kFixed32                    ? std::optional<uint64_t>(4)
                                                                                     : std::nullopt;
    if (!number || (encoding != kVarint && *number > text.size())) return {};
    field.integer = *number;
    if (encoding == kVarint) continue;
    if (encoding == kBytes) field.fields = parse(text.substr(0, *number), depth - 1);
    if (field.fields.empty()) field.bytes = text.substr(0, *number);
    text.remove_prefix(*number);
  }
  return fields;
}

void put_varint(std::string& text, uint64_t value) {
  for (; value > 127; value >>= 7) text += static_cast<char>(value | 128);
  text += static_cast<char>(value);
}

std::string encode(const Fields& fields) {
  std::string text;
  for (const Field& field : fields) {
    const std::string contents = field.bytes + encode(field.fields);
    put_varint(text, field.key);
    if ((field.key & 7) != kFixed32) put_varint(text, (field.key & 7) == kVarint ? field.integer : contents.size());
    text += contents;
  }
  return text;
}

struct Place {
  Fields* siblings;
  size_t index;
  uint64_t parents;  // Their keys, a byte each.

  Field& field() const { return (*siblings)[index]; }
};

void list_places(Fields& fields, uint64_t parents, std::vector<Place>& places) {
  for (size_t i = 0; i < fields.size(); ++i) {
    places.push_back({&fields, i, parents});
    list_places(fields[i].fields, parents << 8 | fields[i].key, places);
  }
}

uint64_t telling_integer(std::minstd_rand& random, uint64_t old) {
  const uint64_t power = uint64_t{1} << random() % 64;
  const uint64_t values[] = {0,     1,         old + 1,   old - 1,          random() % 24, 0 - random() % 5,
                             power, power - 1, INT64_MAX, uint64_t{1} << 63};
  return values[random() % std::size(values)];
}

void change_value(Field& field, std::minstd_rand& random) {
  std::string& bytes = field.bytes;
  if ((field.key & 7) == kVarint) {
    field.integer = telling_integer(random, field.integer);
  } else if (bytes.size() % 8 == 0 && !bytes.empty() && random() % 4 != 0) {
    // Likely the int64 elements of a shape, or of a list of axes.
    char* element = bytes.data() + random() % (bytes.size() / 8) * 8;
    uint64_t value = 0;
    std::memcpy(&value, element, 8);
    value = telling_integer(random, value);
    std::memcpy(element, &value, 8);
  } else if (bytes.size() == 4 && random() % 2 == 0) {
    constexpr uint32_t kFloats[] = {0,          0x80000000, 0x3F800000, 0xBF800000, 0x7F800000,
                                    0xFF800000, 0x7FC00000, 0x7F7FFFFF, 0x5F000000, 1};
    std::memcpy(bytes.data(), &kFloats[random() % std::size(kFloats)], 4);
  } else {
    const size_t size = bytes.size();
    bytes.resize(size + 8);
    const size_t changed = LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, size + 8);
    bytes.resize((field.key & 7) == kFixed32 || random() % 2 == 0 ? size : changed);
  }
}

}  // namespace

std::string mutate_message(std::string_view message, std::string_view donor, unsigned seed) {
  constexpr int kDepth = 8;
  Fields fields = parse(message, kDepth), donated = parse(donor, kDepth);
  std::vector<Place> places, gifts;
  list_places(fields, 0, places);
  list_places(donated, 0, gifts);
  if (places.empty()) return {};
  std::minstd_rand random(seed);
  const Place place = places[random() % places.size()];
  Field& field = place.field();
  const auto position = place.siblings->begin() + static_cast<ptrdiff_t>(place.index);
  const unsigned choice = random() % 10;
  if (choice < 5 && field.fields.empty() && message == donor) {
    change_value(field, random);
  } else if (choice == 5) {
    place.siblings->erase(position);
  } else {
    // Within one file this rewires a node; between two it brings in operators, attributes and types.
    const bool any_key = choice >= 8;
    std::erase_if(gifts, [&](const Place& gift) {
      return gift.parents != place.parents || (!any_key && gift.field().key != field.key);
    });
    if (gifts.empty()) return {};
    Field gift = gifts[random() % gifts.size()].field();
    if (choice != 8 && (gift.key & 7) == (field.key & 7)) {
      gift.key = field.key;
      field = std::move(gift);
    } else {
      place.siblings->insert(position, std::move(gift));
    }
  }
  return encode(fields);
}

uint64_t top_integer(std::string_view message, uint32_t tag) {
  for (const Field& field : parse(message, 1)) {
    if (field.key == (tag << 3 | kVarint)) return field.integer;
  }
  return 0;
}

}  // namespace fuzz
