#pragma once

#include <protozero/pbf_reader.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "core/require.hpp"
#include "core/utf8.hpp"

namespace serrate::graph::onnx {

// The fields of one protobuf message. protozero trusts its caller about each field's wire type; this checks it.
class Message {
 public:
  explicit Message(std::string_view bytes) : reader_(bytes.data(), bytes.size()) {}

  // Skips the field before, if it was not read.
  bool next() {
    if (is_unread_) reader_.skip();
    is_unread_ = reader_.next();
    tag_ = reader_.tag();
    return is_unread_;
  }
  uint32_t tag() const { return tag_; }

  int64_t integer() { return expect(Wire::varint).get_int64(); }
  float real() { return expect(Wire::fixed32).get_float(); }
  std::string_view bytes() {
    const protozero::data_view view = expect(Wire::length_delimited).get_view();
    return {view.data(), view.size()};
  }
  Message message() { return Message(bytes()); }
  // Names reach C strings and other languages' text, so they must be UTF-8 with no NUL.
  std::string text();

  // Each adds one element of a repeated field, or a packed run of them.
  template <class List>
  void append(List& values) {
    if (reader_.wire_type() != Wire::length_delimited) return values.push_back(integer());
    for (const int64_t value : expect(Wire::length_delimited).get_packed_int64()) values.push_back(value);
  }
  template <class List>
  void append_floats(List& values) {
    if (reader_.wire_type() != Wire::length_delimited) return values.push_back(real());
    for (const float value : expect(Wire::length_delimited).get_packed_float()) values.push_back(value);
  }
  template <class List>
  void append_doubles(List& values) {
    if (reader_.wire_type() != Wire::length_delimited) return values.push_back(expect(Wire::fixed64).get_double());
    for (const double value : expect(Wire::length_delimited).get_packed_double()) values.push_back(value);
  }

 private:
  using Wire = protozero::pbf_wire_type;

  protozero::pbf_reader& expect(Wire wire) {
    require(reader_.wire_type() == wire, "it is damaged, or not ONNX: field {} has the wrong encoding", tag());
    is_unread_ = false;
    return reader_;
  }

  protozero::pbf_reader reader_;
  uint32_t tag_ = 0;  // Without NDEBUG, protozero forgets the tag once the value is read.
  bool is_unread_ = false;
};

inline std::string Message::text() {
  const std::string_view text = bytes();
  require(utf8_prefix_bytes(text) == text.size() && text.find('\0') == text.npos,
          "it is damaged, or not ONNX: a name is not UTF-8 text");
  return std::string(text);
}

}  // namespace serrate::graph::onnx
