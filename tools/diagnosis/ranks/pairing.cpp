#include "diagnosis/ranks/pairing.h"

#include <fmt/format.h>

#include <map>

#include "diagnosis/sites.h"
#include "diagnosis/words.h"

namespace ncclguard::diagnosis {
namespace {

using dossier::Member;
using format::Collective;

class Calls {
 public:
  explicit Calls(const Member& member) : process_(*member.process) {
    for (const Collective& call : process_.history().collectives) {
      if (is_numbered(member, call)) by_number_[call.number] = &call;
    }
  }

  const Collective* at(uint64_t number) const {
    const auto found = by_number_.find(number);
    return found == by_number_.end() ? nullptr : found->second;
  }

  // Empty where the call or its site was not observed.
  const std::string& site(uint64_t number) {
    const format::Site site = at(number) != nullptr ? at(number)->site : 0;
    const auto [key, added] = keys_.try_emplace(site);
    if (added) key->second = stack_key(process_, site);
    return key->second;
  }

 private:
  const dossier::Process& process_;
  std::map<uint64_t, const Collective*> by_number_;
  std::map<format::Site, std::string> keys_;
};

bool same(const std::string& a, const std::string& b) { return !a.empty() && a == b; }

}  // namespace

std::optional<Slip> find_slip(const Member& behind, const Member& ahead, uint64_t number) {
  Calls late(behind);
  Calls early(ahead);
  uint64_t start = number;
  while (start > 1 && same(late.site(start), early.site(start - 1))) --start;
  if (start > 1 && !same(late.site(start - 1), early.site(start - 1))) return std::nullopt;
  for (; start < number; ++start) {
    if (late.site(start).empty()) break;
    if (late.site(start) != early.site(start)) return Slip{&behind, &ahead, late.at(start), early.at(start)};
  }
  return std::nullopt;
}

void note_slip(const Case& job, const Slip& slip, Finding& finding) {
  finding.evidence.push_back(
      {"start", fmt::format("likely {}, which completed but paired {} at {} with {} at {}",
                            collective_name(*slip.extra_call), rank_phrase(slip.behind->rank),
                            site_phrase(site_of(job, *slip.behind->process, slip.extra_call->site)),
                            rank_phrase(slip.ahead->rank),
                            site_phrase(site_of(job, *slip.ahead->process, slip.partner->site)))});
  finding.details.push_back({"wrong_pairing", static_cast<int64_t>(slip.extra_call->number)});
}

const Collective* numbered(const Member& member, uint64_t number) {
  for (const Collective& call : member.process->history().collectives) {
    if (call.number == number && is_numbered(member, call)) return &call;
  }
  return nullptr;
}

const format::Memory* failed_allocation(const dossier::Process& process, format::Nanos by) {
  const std::vector<format::Memory>& events = process.history().memory;
  for (auto each = events.rbegin(); each != events.rend(); ++each) {
    if (each->event == format::MemoryEvent::kFailedAllocation && each->in_nccl == 0 && each->time <= by) return &*each;
  }
  return nullptr;
}

void note_failed_allocation(const Case& job, const Place& place, format::Nanos by, Finding& finding) {
  const format::Memory* failed = failed_allocation(*place.process, by);
  if (failed == nullptr) return;
  finding.evidence.push_back(
      {"memory",
       fmt::format("an allocation of {} had failed on {} {} earlier (out of memory), at {}", size_phrase(failed->bytes),
                   rank_phrase(place.rank), duration_phrase(static_cast<int64_t>(by - failed->time)),
                   site_line(job, *place.process, failed->site))});
  finding.details.push_back({"failed_allocation.bytes", static_cast<int64_t>(failed->bytes)});
}

}  // namespace ncclguard::diagnosis
