#include "shape_table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <locale>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "escaped.hpp"

namespace serrate::cli {
namespace {

constexpr std::string_view kNames = "mkn";
constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kBlanks = " \t\n";
constexpr std::string_view kNotUtf8 =
    ". The file is not UTF-8 text (perhaps UTF-16 or a legacy code page); save it as CSV in UTF-8";

using Cells = std::vector<std::string>;
using Columns = std::array<size_t, 3>;

struct Row {
  int64_t line;
  Cells cells;
};

bool is_number(std::string_view text) { return !text.empty() && text.find_first_not_of(kDigits) == text.npos; }

std::string_view excerpt(std::string_view text) { return text.substr(0, 40); }

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  std::string replaced;
  size_t done = 0;
  for (size_t at = text.find(from); at != text.npos; done = at + from.size(), at = text.find(from, done))
    replaced.append(text, done, at - done).append(to);
  text = replaced.append(text, done);
}

// No text holds a zero byte, but UTF-16 is full of them.
bool is_utf8_text(std::string_view bytes) {
  const auto& utf8 = std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
  const auto* first = reinterpret_cast<const char8_t*>(bytes.data());
  std::mbstate_t state{};
  return std::cmp_equal(utf8.length(state, first, first + bytes.size(), bytes.size()), bytes.size()) &&
         bytes.find('\0') == bytes.npos;
}

// Leaves one kind of space and of line end, and no mark that an editor hides.
std::string plain_text(std::string text) {
  for (const char* invisible : {"\uFEFF", "\u200B", "\x1A"}) replace_all(text, invisible, "");
  for (const char* space : {"\u00A0", "\u202F"}) replace_all(text, space, " ");
  replace_all(text, "\r\n", "\n");
  replace_all(text, "\r", "\n");
  return text + "\n";
}

std::string trimmed(const std::string& text) {
  const size_t first = text.find_first_not_of(kBlanks);
  return first == text.npos ? "" : text.substr(first, text.find_last_not_of(kBlanks) + 1 - first);
}

// Leaves out comments, and rows with nothing in them. A run of spaces is one separator.
std::vector<Row> split(std::string_view text, char separator) {
  std::vector<Row> rows;
  Row row{1, {""}};
  int64_t line = 1;
  bool is_quoted = false;
  size_t blanks = 0;  // The cell starts with at least so many.
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    std::string& cell = row.cells.back();
    line += letter == '\n' ? 1 : 0;
    blanks = std::min(cell.find_first_not_of(kBlanks, blanks), cell.size());
    if (letter == '"' && is_quoted && text.substr(at).starts_with("\"\"")) {
      cell += text[++at];
    } else if (letter == '"' && (is_quoted || blanks == cell.size())) {
      is_quoted = !is_quoted;
    } else if (is_quoted || (letter != separator && letter != '\n')) {
      cell += letter;
    } else if (letter == separator) {
      if (separator != ' ' || !cell.empty()) row.cells.emplace_back();
    } else {
      for (std::string& each : row.cells) each = trimmed(each);
      while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
      if (!row.cells.empty()) rows.push_back(std::move(row));
      row = {line, {""}};
    }
  }
  if (is_quoted) rows.push_back({row.line, {"a quote that is never closed"}});
  return rows;
}

// A heading is m, k or n in any case, perhaps followed by a note in brackets.
std::optional<Columns> find_columns(const Row& row) {
  Columns columns{};
  std::array<int, 3> counts{};
  for (size_t i = 0; i < row.cells.size(); ++i) {
    std::string name = row.cells[i].substr(0, row.cells[i].find_first_of("(["));
    name = trimmed(name.substr(name.starts_with('#') ? 1 : 0));
    const size_t which = name.size() == 1 ? kNames.find(static_cast<char>(name[0] | 0x20)) : kNames.npos;
    if (which == kNames.npos) continue;
    columns[which] = i;
    ++counts[which];
  }
  if (std::ranges::count(counts, 0) > 0) return {};
  if (std::ranges::max(counts) > 1)
    throw std::runtime_error(fmt::format("line {}: m, k or n heads two columns", row.line));
  return columns;
}

// Such as 4.096e+03, which NumPy writes by default.
std::optional<int64_t> read_with_exponent(const std::string& cell) {
  double value = 0;
  const auto [end, error] =
      std::from_chars(cell.data(), cell.data() + cell.size(), value, std::chars_format::scientific);
  if (error != std::errc() || end != cell.data() + cell.size() || !(value >= 1 && value < 0x1p53)) return {};
  return value == std::floor(value) ? std::optional(static_cast<int64_t>(value)) : std::nullopt;
}

// Takes 4096, 4096.0, 4096,00 and 4,096. A size is whole, so only 4.000 could be read two ways, and it is refused.
int64_t read_size(const std::string& cell, char name) {
  if (const std::optional<int64_t> size = read_with_exponent(cell)) return *size;
  std::string digits = cell.substr(cell.starts_with('+') || cell.starts_with('\'') ? 1 : 0);
  const size_t mark = digits.find_last_of(".,");
  if (mark != digits.npos && digits.find_first_not_of('0', mark + 1) == digits.npos) {
    if (digits.size() - mark == 4 && mark <= 3) {
      throw std::runtime_error(fmt::format("{0} is {1:?}, which could be {2} or {2}000; write it with digits only",
                                           name, cell, escaped(digits.substr(0, mark))));
    }
    if (digits.find(digits[mark]) == mark) digits.resize(mark);
  }
  const size_t first = digits.find_first_of(",. '_");
  if (first >= 1 && first <= 3 && digits[0] != '0' && (digits.size() - first) % 4 == 0) {
    const char grouping = digits[first];
    std::string joined = digits.substr(0, first);
    size_t at = first;
    for (; at < digits.size() && digits[at] == grouping; at += 4) joined.append(digits, at + 1, 3);
    digits = joined.append(digits, at);
  }
  int64_t size = 0;
  if (!is_number(digits) || std::from_chars(digits.data(), digits.data() + digits.size(), size).ec != std::errc() ||
      size < 1) {
    throw std::runtime_error(fmt::format("{} is {:?}; it must be a whole number, 1 or more", name, excerpt(cell)));
  }
  return size;
}

Shape read_cells(const Cells& cells, const Columns& columns, size_t width) {
  if (cells.size() > width) {
    throw std::runtime_error(fmt::format("there are {} values where {} belong", cells.size(), width));
  }
  const auto size = [&](size_t which) {
    return read_size(columns[which] < cells.size() ? cells[columns[which]] : "", kNames[which]);
  };
  return {size(0), size(1), size(2)};
}

// A spreadsheet's error, such as #N/A or #DIV/0!, is a bad value and not a comment.
bool is_note(const Row& row) {
  const std::string& first = row.cells[0];
  const bool is_error = row.cells.size() > 1 && first.size() > 2 &&
                        first.find_first_not_of("#/!?0ABCDEFGHIJKLMNOPQRSTUVWXYZ") == first.npos;
  return (first.starts_with('#') && !is_error) || first.starts_with("sep=");
}

std::vector<Shape> read_rows(std::vector<Row>::const_iterator row, std::vector<Row>::const_iterator end,
                             Columns columns, size_t width) {
  std::vector<Shape> shapes;
  for (; row != end; ++row) {
    // Files that were joined have a header each.
    if (const std::optional<Columns> again = find_columns(*row)) {
      columns = *again;
      width = row->cells.size();
      continue;
    }
    try {
      if (!is_note(*row)) shapes.push_back(read_cells(row->cells, columns, width));
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(fmt::format("line {}: {}", row->line, error.what()));
    }
  }
  return shapes;
}

std::vector<Shape> read_table(const std::string& text) {
  constexpr std::string_view kSeparators = ",;\t| ";
  for (const char separator : kSeparators) {
    const std::vector<Row> rows = split(text, separator);
    // A title may stand above the header, but no row of numbers.
    const auto header = std::ranges::find_if(rows, [](const Row& row) {
      return find_columns(row).has_value() || std::ranges::count_if(row.cells, is_number) >= 3;
    });
    if (header != rows.end() && find_columns(*header)) return read_rows(header, rows.end(), {}, 0);
  }
  for (const char separator : kSeparators) {
    const std::vector<Row> rows = split(text, separator);
    const auto first = std::ranges::find_if_not(rows, is_note);
    if (first == rows.end()) return {};
    if (first->cells.size() == 3 && kDigits.find(first->cells[0][0]) != kDigits.npos)
      return read_rows(first, rows.end(), {0, 1, 2}, 3);
  }
  throw std::runtime_error("no line names the columns m, k and n, and the first is not three numbers");
}

}  // namespace

std::vector<Shape> read_shape_table(const std::string& bytes, const std::string& source) {
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("\xD0\xCF\x11\xE0")) {
    throw std::runtime_error(fmt::format("{}: it is a spreadsheet or an archive; save it as CSV", escaped(source)));
  }
  // Headings and sizes are ASCII, so nothing is decoded, and the other columns may hold any bytes.
  try {
    std::vector<Shape> shapes = read_table(plain_text(bytes));
    if (shapes.empty()) throw std::runtime_error("it lists no shapes");
    return shapes;
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(
        fmt::format("{}: {}{}", escaped(source), error.what(), is_utf8_text(bytes) ? "" : kNotUtf8));
  }
}

Shape read_shape(const std::string& text) {
  std::string line = text + "\n";
  if (text.find_first_of("xX") == text.npos) replace_all(line, ",", "x");
  replace_all(line, "X", "x");
  try {
    const std::vector<Row> rows = split(line, 'x');
    if (rows.size() != 1 || rows[0].cells.size() != 3)
      throw std::runtime_error("it must be MxKxN, such as 512x768x3072");
    return read_cells(rows[0].cells, {0, 1, 2}, 3);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format("shape {:?}: {}", excerpt(text), error.what()));
  }
}

}  // namespace serrate::cli
