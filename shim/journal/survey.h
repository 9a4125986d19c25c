// What pruning needs to know of the dossiers under a root. Signal-safe.
#pragma once

#include <dirent.h>

#include <cstdint>
#include <optional>
#include <string_view>

#include "safe/files.h"

namespace ncclguard::journal {

// The names in a folder.
class Listing {
 public:
  Listing(const safe::Fd& parent, const char* name);  // follows no link

  const safe::Fd& folder() const { return folder_; }
  const char* next();  // null at the end

 private:
  safe::Fd folder_;
  alignas(dirent64) char entries_[1024];  // arming walks on the job's stack, which may be small
  long size_ = 0;
  long at_ = 0;
};

// Whether the shim or the driver gives a file in a process's folder this name.
bool is_dossier_file(std::string_view name);

// ".FILE.TID", unlike an editor's ".FILE.swp".
bool is_draft_of(std::string_view file, std::string_view name);

// What `du` counts for a file, or for a folder without its contents.
uint64_t disk_bytes(const safe::Fd& folder, const char* name);

// It is also read back from a file, so every bit pattern must be a value.
struct Dossier {
  uint64_t workload;  // tells unlabelled jobs apart
  uint64_t failure;   // the same for processes that failed alike; 0 for one that ended cleanly
  int64_t started;    // wall time in nanoseconds
  int64_t ended;
  uint64_t bytes;
  int32_t rank;  // -1 for none
  uint8_t live;
  uint8_t readable;
  uint8_t untrimmed;  // its journal still has its unused room
};

// Nothing for a folder that is not one of this user's dossiers, or that somebody has put aside under another name.
std::optional<Dossier> survey(const safe::Fd& job, std::string_view job_name, const char* name);

}  // namespace ncclguard::journal
