// Reading /proc, /sys and small text files. What cannot be read is empty.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ncclguard::health {

inline constexpr size_t kSmallFile = 64 << 10;

std::string read_start(const std::string& path, size_t limit = kSmallFile);
std::vector<std::string> folder_names(const std::string& path);  // sorted, without hidden ones

// What follows the first line's `prefix` up to that line's end, of the lines that begin with it.
std::string_view line_after(std::string_view text, std::string_view prefix);
// The decimal number that follows any spaces.
std::optional<uint64_t> first_number(std::string_view text);

// Appends to a list as format/facts.h defines one, and cuts it short at a bound.
void add_word(std::string& list, std::string_view word);

}  // namespace ncclguard::health
