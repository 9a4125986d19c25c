// The file that --metrics names.
#pragma once

#include <filesystem>
#include <string>

namespace ncclguard::cli {

class MetricsFile {
 public:
  // Refuses a path that cannot be written.
  explicit MetricsFile(const std::string& path);

  // In one step, so that a scrape never sees half a file. A failure gets one warning.
  void replace(const std::string& text);

 private:
  std::filesystem::path draft() const;

  std::filesystem::path path_;
  bool is_failing_ = false;
};

}  // namespace ncclguard::cli
