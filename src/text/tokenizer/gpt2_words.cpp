#include "text/tokenizer/gpt2_words.hpp"

namespace serrate::text {
namespace {

// A bit for each byte. All of a character's bytes have its class.
struct ByteClasses {
  uint64_t letters = 0, numbers = 0, whitespace = 0, spaces = 0, apostrophes = 0;
  uint64_t continuations = 0;
};

ByteClasses classify(const char* window) {
  ByteClasses classes;
  uint64_t leads = 0;
  for (int at = 0; at < 64; at += sizeof(Bytes)) {
    const auto bytes = load_as<Bytes>(window + at);
    classes.letters |= bits_of(is_between(bytes | 0x20, 'a', 'z')) << at;
    classes.numbers |= bits_of(is_between(bytes, '0', '9')) << at;
    classes.whitespace |= bits_of(is_between(bytes, '\t', '\r')) << at;
    classes.spaces |= bits_of(bytes == ' ') << at;
    classes.apostrophes |= bits_of(bytes == '\'') << at;
    leads |= bits_of(bytes >= 0xC0) << at;
  }
  classes.whitespace |= classes.spaces;
  for (; leads != 0; leads &= leads - 1) {
    const size_t begin = std::countr_zero(leads);
    size_t end = begin;
    const uint16_t properties = properties_of(next_point({window, 67}, end));
    const uint64_t bits = ((uint64_t{1} << (end - begin)) - 1) << begin;
    classes.letters |= (properties & kLetter) != 0 ? bits : 0;
    classes.numbers |= (properties & kNumber) != 0 ? bits : 0;
    classes.whitespace |= (properties & kWhitespace) != 0 ? bits : 0;
    classes.continuations |= bits & (bits - 1);
  }
  return classes;
}

// 0 if this apostrophe starts none.
int contraction_bytes(const char* apostrophe) {
  const std::string_view next(apostrophe + 1, 2);
  if (next[0] == 's' || next[0] == 't' || next[0] == 'm' || next[0] == 'd') return 2;
  return next == "re" || next == "ve" || next == "ll" ? 3 : 0;
}

}  // namespace

uint64_t gpt2_word_ends(const char* window, size_t size) {
  const ByteClasses classes = classify(window);
  const uint64_t text = size < 64 ? (uint64_t{1} << size) - 1 : ~uint64_t{0};
  const auto edges = [](uint64_t bits) { return bits ^ bits << 1; };
  // A word starts where the class changes, but takes a space before it.
  uint64_t starts =
      (edges(classes.letters) | edges(classes.numbers) | edges(classes.whitespace)) & ~(classes.spaces << 1);
  // Whitespace gives up its last character, of up to three bytes, if anything follows.
  uint64_t last = classes.whitespace & (text & ~classes.whitespace) >> 1;
  for (int step = 0; step < 2; ++step) last = (last & ~classes.continuations) | (last & classes.continuations) >> 1;
  starts |= last | 1;
  // The last three places may depend on bytes beyond the window.
  const uint64_t sure = size < 64 ? text : text >> 3;
  for (uint64_t rest = classes.apostrophes & starts & sure; rest != 0; rest &= rest - 1) {
    const int at = std::countr_zero(rest);
    if (const int bytes = contraction_bytes(window + at))
      starts = (starts & ~(uint64_t{2} << at)) | uint64_t{1} << (at + bytes);
  }
  return (starts & sure & ~uint64_t{1}) | (text + 1);
}

}  // namespace serrate::text
