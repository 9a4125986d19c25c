#include "collective/groups.h"

#include "collective/batch.h"
#include "collective/copy_engines.h"
#include "collective/ledger.h"
#include "guard/breaches.h"
#include "guard/extent.h"
#include "guard/staging.h"
#include "loader/driver.h"
#include "options/options.h"
#include "progress/lifetime.h"
#include "progress/rollback.h"

namespace ncclguard::collective {

Group& this_group() { return progress::for_thread<Group>(); }

bool is_deferred(const guard::Member& member) {
  return this_group().open() && !(member.alone && comm::involves_all_ranks(member.record.operation));
}

guard::Member admit(const comm::Request& request, const comm::CommunicatorRef& communicator, format::Site site) {
  const format::Communicator self = communicator->record();
  guard::Member member{.communicator = communicator,
                       .record = describe(request, *communicator, site),
                       .buffers = comm::buffers_of(request, self.rank, self.size),
                       .stream = progress::explicit_stream(request.stream, false),
                       .alone = self.size == 1};
  member.on_copy_engines = runs_on_copy_engines(request, member.buffers, *communicator);
  if (member.buffers.in_place) member.record.flags = format::kInPlace;

  const loader::CurrentContext current(guard::context_handle(member));
  const progress::Target target = progress::locate(member.stream, false);
  member.captured = target.capturing;
  member.record.stream = target.stream != nullptr ? target.stream->id() : 0;

  std::optional<format::Breach> breach;
  if (options::get().canary != format::CanaryMode::kOff && target.context != nullptr) {
    breach = guard::check_extents(member, *target.context);
    if (!member.on_copy_engines) guard::place_in_staging(member, target);
  }
  if (!member.captured) {
    progress::Rollback give_room_back([&] { guard::leave_staging(member); });
    const std::vector<guard::Member>& earlier = this_group().members;
    enter(member.record, *communicator, is_deferred(member) && !earlier.empty() ? earlier[0].record.group : 0);
    give_room_back.dismiss();
  }
  if (breach) guard::report_breach(member.record, target.context->id(), *breach);
  return member;
}

}  // namespace ncclguard::collective
