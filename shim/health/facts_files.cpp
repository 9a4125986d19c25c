#include "health/facts_files.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <memory>

#include "ncclguard/format/facts.h"
#include "safe/files.h"

namespace ncclguard::health {

std::string read_start(const std::string& path, size_t limit) {
  constexpr size_t kChunk = 4096;
  std::string text;
  const safe::Fd file = safe::open_at(AT_FDCWD, path.c_str(), O_RDONLY | O_NONBLOCK);
  if (!file) return text;
  char chunk[kChunk];
  while (text.size() < limit) {
    const ssize_t count = read(file.get(), chunk, std::min(kChunk, limit - text.size()));
    if (count <= 0) break;
    text.append(chunk, static_cast<size_t>(count));
  }
  return text;
}

std::vector<std::string> folder_names(const std::string& path) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(path.c_str()), closedir);
  if (!folder) return names;
  while (const dirent* entry = readdir(folder.get())) {
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

std::string_view line_after(std::string_view text, std::string_view prefix) {
  for (size_t at = text.find(prefix); at != std::string_view::npos; at = text.find(prefix, at + 1)) {
    if (at != 0 && text[at - 1] != '\n') continue;
    const std::string_view rest = text.substr(at + prefix.size());
    return rest.substr(0, rest.find('\n'));
  }
  return {};
}

std::optional<uint64_t> first_number(std::string_view text) {
  const std::optional<int64_t> number =
      safe::leading_number(text.substr(std::min(text.find_first_not_of(' '), text.size())));
  return number >= 0 ? std::optional<uint64_t>(number) : std::nullopt;
}

void add_word(std::string& list, std::string_view word) {
  constexpr size_t kLongestList = 2048;
  if (list.ends_with(format::fact::kMore)) return;
  if (!list.empty()) list += ' ';
  list += list.size() + word.size() <= kLongestList ? word : format::fact::kMore;
}

}  // namespace ncclguard::health
