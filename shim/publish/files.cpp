#include "publish/files.h"

#include <cerrno>

#include "journal/room.h"
#include "journal/snapshot.h"
#include "journal/storage.h"
#include "publish/summary.h"
#include "safe/arena.h"

namespace ncclguard::publish {

bool DossierFiles::save_state(const safe::Fd& folder) {
  state_.take(StateRecord::For::kFile);
  return journal::replace_file(folder, format::kStateFile, state_.json());
}

bool DossierFiles::save_evidence(const safe::Fd& folder, bool with_journal) {
  constexpr size_t kLongestSummary = 1 << 20;
  if (with_journal && !journal::save_copy(folder, journal::Extent::kWhole, journal::room_for_copy(folder)))
    return false;
  const safe::Arena<char> room(kLongestSummary);
  if (room.slots().empty()) return false;
  safe::Writer summary(room.slots());
  write_summary(summary);
  return journal::replace_file(folder, format::kSummaryFile, summary.view());
}

void warn_unwritable(const journal::Folder& folder) {
  const safe::Error error{errno};
  safe::Buffer<512> message;
  journal::warn_about_storage((message << "cannot write to " << folder.root() << " (" << error << ')').view());
}

}  // namespace ncclguard::publish
