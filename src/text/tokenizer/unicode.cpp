#include "text/tokenizer/unicode.hpp"

#include <utf8proc.h>

#include <array>
#include <utility>
#include <vector>

#include "core/require.hpp"

namespace serrate::text {
namespace {

struct PropertyRun {
  char32_t first;       // It lasts until the next run.
  uint16_t properties;  // From bit 12 on, a NewCategory or 0.
};

struct LowercaseRun {
  char32_t first, last;
  int32_t step, shift;
};

#include "text/tokenizer/unicode_tables.inc"

// The last that starts at or before `point`, which is not below 'A'.
const LowercaseRun& lowercase_run(char32_t point) {
  return std::ranges::upper_bound(kLowercaseRuns, point, {}, &LowercaseRun::first)[-1];
}

int combining_class(int32_t point) { return utf8proc_get_property(point)->combining_class; }

// Orders and composes decomposed characters, and moves them to `text`.
void flush(std::vector<int32_t>& points, bool composes, std::string& text) {
  // utf8proc's own ordering is quadratic in a run of marks.
  for (auto mark = points.begin(); (mark = std::find_if(mark, points.end(), combining_class)) != points.end();) {
    const auto end = std::find_if_not(mark, points.end(), combining_class);
    if (end - mark > 1) std::ranges::stable_sort(mark, end, {}, combining_class);
    mark = end;
  }
  if (composes && points.size() > 1) {
    constexpr auto kCompose = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    points.resize(utf8proc_normalize_utf32(points.data(), std::ssize(points), kCompose));
  }
  for (const int32_t point : points) append(text, point);
  points.clear();
}

// Most text is in NFC already. These are the usual characters with decompositions that NFC never changes, and that
// never join the one before: Latin, Greek, Cyrillic, Arabic's alefs, kana and Hangul.
bool is_surely_nfc(std::string_view text) {
  constexpr char32_t kRanges[][2] = {{0, 0x2FF},       {0x388, 0x482},   {0x622, 0x64A},
                                     {0x1E00, 0x1EFF}, {0x2010, 0x2026}, {0x3041, 0x3096},
                                     {0x30A0, 0x30FF}, {0xAC00, 0xD7A3}, {0xFF01, 0xFF5E}};
  // By their first bytes, Latin, Cyrillic and ideographs need no closer look.
  const auto is_doubtful = [](const char* address) {
    const auto bytes = load_as<Bytes>(address);
    return (bytes >= 0xCC) & ~is_between(bytes, 0xD0, 0xD1) & ~is_between(bytes, 0xE4, 0xE9);
  };
  for (size_t at = 0; (at = skip_unflagged(text, at, 0, is_doubtful)) < text.size();) {
    const char32_t point = next_point(text, at);
    const auto holds = [=](const auto& range) { return point >= range[0] && point <= range[1]; };
    if (has(point, kNormalizes) && std::ranges::none_of(kRanges, holds)) return false;
  }
  return true;
}

}  // namespace

void require_normalized_size(size_t bytes) {
  require_supported(bytes <= 16 * kMostTextBytes, "normalising makes it longer than {} MiB", 16 * kMostTextBytes >> 20);
}

constexpr std::array<uint16_t, 0x10000> kFirstPlaneProperties = [] {
  std::array<uint16_t, 0x10000> table{};
  uint16_t* const entries = table.data();
  const PropertyRun* run = kPropertyRuns;
  for (char32_t point = 0; point < 0x10000; ++point) {
    if (point == run[1].first) ++run;
    entries[point] = run->properties;
  }
  for (const LowercaseRun& cased : kLowercaseRuns) {
    for (char32_t point = cased.first; point <= cased.last && point < 0x10000; point += cased.step)
      entries[point] |= kHasLowercase;
  }
  return table;
}();

uint16_t search_properties(char32_t point) {
  const LowercaseRun& cased = lowercase_run(point);
  const bool has_lowercase = point <= cased.last && (point - cased.first) % cased.step == 0;
  return std::ranges::upper_bound(kPropertyRuns, point, {}, &PropertyRun::first)[-1].properties |
         (has_lowercase ? kHasLowercase : 0);
}

void for_each_new_range(NewCategory least, NewCategory most,
                        const std::function<void(char32_t first, char32_t last)>& visit) {
  for (const PropertyRun* run = kPropertyRuns; run + 1 != std::end(kPropertyRuns); ++run) {
    const NewCategory category{run->properties >> 12};
    if (category >= least && category <= most) visit(run->first, run[1].first - 1);
  }
}

void append(std::string& text, char32_t point) {
  if (point < 0x80) return text.push_back(static_cast<char>(point));
  char bytes[4];
  text.append(bytes, utf8proc_encode_char(static_cast<int32_t>(point), reinterpret_cast<uint8_t*>(bytes)));
}

void append_lowercase(std::string& text, char32_t point) {
  append(text, point + lowercase_run(point).shift);
  if (point == U'\u0130') append(text, U'\u0307');
}

size_t leading_whitespace(std::string_view text) {
  size_t end = 0;
  for (size_t at = 0; at < text.size() && has(next_point(text, at), kWhitespace);) end = at;
  return end;
}

size_t trailing_whitespace(std::string_view text) {
  std::string_view rest = text;
  while (!rest.empty() && leading_whitespace(last_character(rest)) > 0) rest.remove_suffix(last_character(rest).size());
  return text.size() - rest.size();
}

void normalize_unicode(std::string& text, bool composes, bool is_compatible) {
  if (is_ascii(text) || (composes && !is_compatible && is_surely_nfc(text))) return;
  constexpr int kLongestDecomposition = 18;
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (is_compatible ? UTF8PROC_COMPAT : 0));
  std::string result;
  result.reserve(text.size());
  std::vector<int32_t> points;
  for (size_t at = 0; at < text.size();) {
    const size_t begin = at;
    const char32_t point = next_point(text, at);
    // Characters newer than the package's tables stay as they are, whatever utf8proc knows of them.
    const bool stays = point < 0x80 ? at == text.size() || is_ascii(text[at]) : !has(point, kNormalizes);
    if (!points.empty() && (stays || point < 0x80)) flush(points, composes, result);
    if (stays) {
      for (size_t byte = begin; byte < at; ++byte) result += text[byte];
    } else {
      int32_t parts[kLongestDecomposition];
      const auto count =
          utf8proc_decompose_char(static_cast<int32_t>(point), parts, std::ssize(parts), options, nullptr);
      points.insert(points.end(), parts, parts + count);
    }
  }
  flush(points, composes, result);
  text = std::move(result);
}

size_t grapheme_end(std::string_view text, size_t at) {
  // A mark that is newer than utf8proc joins as an acute accent would.
  const auto next = [&] {
    const char32_t point = next_point(text, at);
    const bool is_new =
        has(point, kExtendsGrapheme) && utf8proc_category(static_cast<int32_t>(point)) == UTF8PROC_CATEGORY_CN;
    return static_cast<int32_t>(is_new ? U'\u0301' : point);
  };
  int32_t state = 0;
  for (int32_t before = next(); at < text.size();) {
    const size_t end = at;
    const int32_t point = next();
    if (utf8proc_grapheme_break_stateful(std::exchange(before, point), point, &state)) return end;
  }
  return at;
}

}  // namespace serrate::text
