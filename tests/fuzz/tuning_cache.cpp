// The tuning file's parser: any text is refused with its line, or is read and then survives being saved.
#include "core/error.hpp"
#include "core/tuning/table.hpp"
#include "expect.hpp"

using namespace serrate;
using fuzz::expect;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  TuningEntries entries;
  try {
    entries = parse_tuning({reinterpret_cast<const char*>(data), size}, "file");
  } catch (const Error& error) {
    expect(error.code() == SERRATE_ERROR_FILE && std::string_view(error.what()).starts_with("file, line "),
           "a refusal names the file and the line", error.what());
    return 0;
  }
  const std::string saved = format_tuning(entries);
  TuningEntries again = parse_tuning(saved, "saved");
  expect(again.size() == entries.size(), "saving keeps every entry", saved);
  expect(format_tuning(again) == saved, "saving keeps every field", saved);
  merge_tuning(again, entries);
  expect(format_tuning(again) == saved, "merging a table with itself changes nothing", saved);
  return 0;
}
