// Another process's journal or state record, as pruning reads it inside the job. The input is both files.
#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "journal/mapping.h"
#include "journal/survey.h"
#include "ncclguard/format.h"

namespace {

using namespace ncclguard;

constexpr const char* kName = "20260101T000000Z-node-p1";

struct Job {
  Job() {
    if (!journal::map_memory()) std::abort();
    std::filesystem::create_directories(path / kName);
  }
  ~Job() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::filesystem::path path = std::filesystem::temp_directory_path() / ("survey-fuzz-" + std::to_string(getpid()));
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const Job kJob;
  for (const char* file : {format::kJournalFile, format::kStateFile}) {
    std::filesystem::remove(kJob.path / kName / file);
    std::ofstream(kJob.path / kName / file).write(reinterpret_cast<const char*>(data), static_cast<long>(size));
  }
  journal::survey(safe::open_at(AT_FDCWD, kJob.path.c_str(), O_PATH | O_DIRECTORY), "local", kName);
  return 0;
}
