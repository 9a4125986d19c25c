// The files beside the journal. Signal-safe.
#pragma once

#include "journal/folder.h"
#include "publish/state_record.h"

namespace ncclguard::publish {

// Holds its buffers, so each writing thread has one of its own.
class DossierFiles {
 public:
  bool save_state(const safe::Fd& folder);

  // The summary, and a copy of the journal if asked.
  bool save_evidence(const safe::Fd& folder, bool with_journal);

 private:
  StateRecord state_;
};

// Says, with errno, that a folder took no file.
void warn_unwritable(const journal::Folder& folder);

}  // namespace ncclguard::publish
