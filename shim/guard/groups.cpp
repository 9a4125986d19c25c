#include "guard/groups.h"

#include "collective/copy_engines.h"
#include "collective/ledger.h"
#include "guard/batch.h"
#include "guard/breaches.h"
#include "guard/extent.h"
#include "guard/staging.h"
#include "loader/driver.h"
#include "options/options.h"
#include "progress/lifetime.h"
#include "progress/rollback.h"

namespace ncclguard::guard {

Group& this_group() { return progress::for_thread<Group>(); }

bool is_deferred(const Member& member) {
  return this_group().open() && !(member.alone && collective::involves_all_ranks(member.record.operation));
}

Member admit(const collective::Request& request, const collective::CommunicatorRef& communicator, format::Site site) {
  const format::Communicator self = communicator->record();
  Member member{.communicator = communicator,
                .record = collective::describe(request, *communicator, site),
                .buffers = collective::buffers_of(request, self.rank, self.size),
                .stream = progress::explicit_stream(request.stream, false),
                .alone = self.size == 1};
  member.on_copy_engines = collective::runs_on_copy_engines(request, member.buffers, *communicator);
  if (member.buffers.in_place) member.record.flags = format::kInPlace;

  const loader::CurrentContext current(context_handle(member));
  const progress::Target target = progress::locate(member.stream, false);
  member.captured = target.capturing;
  member.record.stream = target.stream != nullptr ? target.stream->id() : 0;

  std::optional<format::Breach> breach;
  if (options::get().canary != format::CanaryMode::kOff && target.context != nullptr) {
    breach = check_extents(member, *target.context);
    if (!member.on_copy_engines) place_in_staging(member, target);
  }
  if (!member.captured) {
    progress::Rollback give_room_back([&] { leave_staging(member); });
    const std::vector<Member>& earlier = this_group().members;
    collective::enter(member.record, *communicator,
                      is_deferred(member) && !earlier.empty() ? earlier[0].record.group : 0);
    give_room_back.dismiss();
  }
  if (breach) report_breach(member.record, target.context->id(), *breach);
  return member;
}

}  // namespace ncclguard::guard
