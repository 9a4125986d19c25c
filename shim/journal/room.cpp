#include "journal/room.h"

#include <sys/prctl.h>
#include <sys/quota.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "journal/survey.h"
#include "ncclguard/format.h"
#include "safe/valgrind.h"

namespace ncclguard::journal {
namespace {

constexpr uint64_t kPlenty = uint64_t{1} << 60;
constexpr uint64_t kTimesLeftFree = 4;

// A project's quota shows in statfs instead.
uint64_t room_in_quota(const safe::Fd& folder, unsigned kind, long id) {
  constexpr long kQuotactlFd = 443;  // from Linux 5.14 on, on every processor
  constexpr uint64_t kQuotaBlock = 1024;
  dqblk quota{};
  if (syscall(kQuotactlFd, folder.get(), QCMD(unsigned{Q_GETQUOTA}, kind), id, &quota) != 0) return kPlenty;
  const uint64_t blocks = quota.dqb_bsoftlimit != 0 ? quota.dqb_bsoftlimit : quota.dqb_bhardlimit;
  return blocks == 0 ? kPlenty : blocks * kQuotaBlock - std::min<uint64_t>(blocks * kQuotaBlock, quota.dqb_curspace);
}

}  // namespace

uint64_t free_room(const safe::Fd& folder) {
  struct statfs system {};
  const bool known = fstatfs(folder.get(), &system) == 0 && system.f_blocks != 0;
  const uint64_t room = known ? system.f_bavail * static_cast<uint64_t>(system.f_frsize) : kPlenty;
  // A filter of system calls may kill a process that asks about quotas, and valgrind warns of a call that it lacks.
  if (prctl(PR_GET_SECCOMP, 0L, 0L, 0L, 0L) > 0 || safe::runs_on_valgrind()) return std::min(room, kPlenty);
  return std::min(
      {room, room_in_quota(folder, USRQUOTA, geteuid()), room_in_quota(folder, GRPQUOTA, syscall(SYS_getegid))});
}

bool can_spare(const safe::Fd& folder, uint64_t bytes) { return free_room(folder) >= (kTimesLeftFree + 1) * bytes; }
bool could_spare(const safe::Fd& folder, uint64_t bytes) { return free_room(folder) >= kTimesLeftFree * bytes; }

// A node's ranks all ask at the same moment. A copy that is no larger than the file it replaces costs nothing for long.
uint64_t room_for_copy(const safe::Fd& folder) {
  constexpr uint64_t kRanksOnNode = 8;
  const uint64_t spare = free_room(folder) / (kTimesLeftFree + 1);
  return std::max(spare / kRanksOnNode, std::min(spare, disk_bytes(folder, format::kJournalFile)));
}

}  // namespace ncclguard::journal
