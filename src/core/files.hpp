// Small files that several processes share. Failures are Errors that name the path.
#pragma once

#include <functional>
#include <optional>
#include <string>

namespace serrate {

// Nothing if there is no such file.
std::optional<std::string> read_file(const std::string& path);

// Replaces a file's text, which is empty if the file is missing, by `change` of it. Readers see the old text or the
// new, and writers take turns under a lock on PATH.lock. If anything throws, the file stays as it was.
void update_file(const std::string& path, const std::function<std::string(const std::string&)>& change);

// Writes a file, and makes its folders, unless it is there already. Readers see all of it or nothing.
void write_new_file(const std::string& path, const std::string& text);

}  // namespace serrate
