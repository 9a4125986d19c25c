#include "report/records.h"

#include <fmt/format.h>

#include <span>

#include "analysis/setup.h"
#include "dossier/masking.h"
#include "report/coverage.h"
#include "symbols/names.h"
#include "symbols/symbolizer.h"

namespace ncclguard::report {
namespace {

using Names = std::initializer_list<std::string_view>;

template <class Enum>
std::string word(Names names, Enum value) {
  return name_in({names.begin(), names.size()}, static_cast<int64_t>(value), "value");
}

template <class Record>
std::span<const Record> newest_of(const std::vector<Record>& records, size_t count) {
  return std::span(records).last(std::min(count, records.size()));
}

class Tabulator {
 public:
  Tabulator(const Job& job, const Process& process) : job_(job), process_(process) {}

  template <class Records>
  Table table(std::string name, const Records& records) {
    Table made{std::move(name)};
    for (const auto& record : records) made.rows.push_back(row(record));
    return made;
  }

  // Those of the incidents, the exceptions and each thread's newest, and then those that the rows so far refer to.
  Table stacks() {
    Table made{"stacks"};
    const auto add = [&](const std::string& of, uint32_t tid, Nanos when, format::Site where) {
      for (const symbols::SourceFrame& frame : job_.symbolizer.resolve(process_, where).frames) {
        const SourceLine place{frame.file, static_cast<int>(frame.line), frame.function};
        made.rows.push_back({{"of", of}, {"tid", tid}, {"time", time(when)}, {"frame", site_phrase(place)}});
      }
    };
    for (const Incident& each : process_.incidents)
      add(fmt::format("incident {}", each.seq), each.tid, each.time, each.site);
    for (const format::Exception& each : process_.exceptions)
      add(fmt::format("exception {}", each.seq), 0, each.time, each.site);
    std::map<uint32_t, const format::ThreadStack*> by_thread;
    for (const format::ThreadStack& each : process_.history().thread_stacks) by_thread[each.tid] = &each;
    for (const auto& [tid, stack] : by_thread) {
      const bool is_main = (stack->flags & format::kMainThread) != 0;
      const std::string of =
          fmt::format("{}, {}", is_main ? "main thread" : dossier::padded(stack->name), text(stack->wait));
      const size_t before = made.rows.size();
      add(of, tid, stack->time, stack->site);
      if (made.rows.size() == before)
        made.rows.push_back({{"of", of}, {"tid", tid}, {"time", time(stack->time)}, {"frame", std::string()}});
    }
    for (const format::Site each : stacks_) add(fmt::format("stack {}", each), 0, 0, each);
    return made;
  }

 private:
  std::string text(format::Text reference) const { return std::string(process_.text(reference)); }

  int64_t time(Nanos when) const {
    constexpr int64_t kNanosPerMicro = 1000;
    return when == 0 ? 0 : static_cast<int64_t>(when - process_.self.started) / kNanosPerMicro;
  }

  const std::string& site(format::Site where) {
    const auto [known, added] = sites_.try_emplace(where);
    if (added && where != 0) known->second = site_phrase(job_.site(process_, where));
    return known->second;
  }

  // The number under which `stacks` lists it.
  format::Site stack(format::Site where) { return *stacks_.insert(where & format::kSiteFrameMask).first; }

  Row row(const format::Process& it) const {
    return {{"rank", job_.attempt.rank_of(process_)},
            {"node", text(it.node)},
            {"pid", it.pid},
            {"started", dossier::rfc3339(process_.wall(it.started))},
            {"last_seen", time(process_.last_seen())},
            {"state", end_phrase(process_)},
            {"resident_bytes", it.resident_bytes},
            {"shim", text(it.shim_version)},
            {"program", text(it.program)},
            {"path", dossier::masked(process_.path)}};
  }

  Row row(const Incident& it) const {
    return {{"seq", it.seq},
            {"time", time(it.time)},
            {"kind", incident_name(it.kind)},
            {"code", it.code},
            {"recovered", (it.flags & format::kRecovered) != 0},
            {"repeats", it.repeats},
            {"thread", dossier::padded(it.thread_name)},
            {"call", text(it.call)},
            {"message", text(it.message)}};
  }

  Row row(const format::Context& it) const {
    return {{"id", it.id},
            {"device", it.device},
            {"name", text(it.name)},
            {"gpu_uuid", dossier::gpu_uuid(it)},
            {"pci", text(it.pci)},
            {"error", it.error},
            {"destroyed", (it.flags & format::kContextDestroyed) != 0}};
  }

  Row row(const format::Stream& it) const {
    return {{"id", it.id},
            {"label", stream_label(process_, it.id)},
            {"context", it.context},
            {"submitted", it.submitted},
            {"finished", std::max(it.finished, it.marked)},
            {"moved", time(it.moved)},
            {"polled", time(it.polled)},
            {"destroyed", (it.flags & format::kStreamDestroyed) != 0}};
  }

  Row row(const Communicator& it) {
    return {{"serial", it.serial},
            {"id", hex(it.id)},
            {"rank", it.rank},
            {"size", it.size},
            {"origin", word({"unique_id", "init_all", "split", "shrink", "grow", "unseen"}, it.origin)},
            {"state", word({"joining", "ready", "failed", "closing", "destroyed", "aborted", "leaked"}, it.state)},
            {"context", it.context},
            {"collectives", it.collectives},
            {"nccl", or_not_observed(nccl_version(it.nccl_version))},
            {"library", text(it.library)},
            {"site", site(it.site)}};
  }

  Row row(const Collective& it) {
    const bool reduces = it.reduction != format::kNoReduction;
    return {{"seq", it.seq},
            {"time", time(it.time)},
            {"communicator", it.communicator},
            {"operation", operation_name(it.operation)},
            {"number", it.number},
            {"count", it.count},
            {"datatype", datatype_name(it.datatype)},
            {"reduction", reduces ? reduction_name(it.reduction) : std::string()},
            {"peer", it.peer},
            {"state", word({"called", "in_progress", "launched", "discarded"}, it.state)},
            {"finished", process_.finished(it)},
            {"stream", it.stream},
            {"group", it.group},
            {"graph", it.graph},
            {"hash", hex(it.hash)},
            {"skipped", std::string(skip_key(it.skipped))},
            {"nan", has(it, format::kInputHasNan)},
            {"stack", stack(it.site)},
            {"site", site(it.site)}};
  }

  Row row(const Launch& it) {
    return {{"seq", it.seq},
            {"time", time(it.time)},
            {"stream", it.stream},
            {"ordinal", it.ordinal},
            {"kind", word({"kernel", "copy", "memset", "graph", "wait", "collective_end", "external_wait"}, it.kind)},
            {"finished", !has(it, format::kRefused) && process_.finished(it.stream, it.ordinal)},
            {"refused", has(it, format::kRefused)},
            {"tagged", (it.flags & format::kTagged) != 0},
            {"collective", it.collective},
            {"name", symbols::short_name(process_.text(it.name))},
            {"stack", stack(it.site)},
            {"site", site(it.site)}};
  }

  Row row(const format::Exception& it) {
    return {{"seq", it.seq},         {"time", time(it.time)}, {"fatal", has(it, format::kFatal)}, {"cause", it.cause},
            {"type", text(it.type)}, {"site", site(it.site)}, {"message", text(it.message)}};
  }

  Row row(const format::CudaError& it) {
    return {
        {"time", time(it.time)},   {"code", it.code},       {"repeats", it.repeats},
        {"tid", it.tid},           {"call", text(it.call)}, {"kernel", symbols::short_name(process_.text(it.kernel))},
        {"stack", stack(it.site)}, {"site", site(it.site)}, {"reason", text(it.reason)}};
  }

  Row row(const format::Memory& it) {
    return {{"seq", it.seq},
            {"time", time(it.time)},
            {"event",
             word({"free", "free_async", "unmap", "failed_allocation", "map_again", "retried_allocation"}, it.event)},
            {"address", hex(it.address)},
            {"bytes", it.bytes},
            {"site", site(it.site)}};
  }

  Row row(const format::Graph& it) {
    return {{"id", it.id},
            {"captured", time(it.captured)},
            {"nodes", it.nodes},
            {"replays", it.replays},
            {"site", site(it.site)}};
  }

  Row row(const format::Thread& it) {
    const bool inside = it.call != 0;
    return {{"tid", it.tid},
            {"inside", text(it.call)},
            {"since", inside ? time(it.entered) : 0},
            {"site", site(inside ? it.site : 0)}};
  }

  Row row(const format::Step& it) const {
    const Detail waited = it.waited != format::kNotMeasured ? Detail("waited", it.waited) : Detail("waited", nullptr);
    return {{"number", it.number}, {"ended", time(it.ended)}, {"length", it.length}, waited,
            {"idle", it.idle},     {"spare", it.spare}};
  }

  Row row(const dossier::Fact& it) const { return {{"time", time(it.time)}, {"key", it.key}, {"value", it.value}}; }

  const Job& job_;
  const Process& process_;
  std::map<format::Site, std::string> sites_;
  std::set<format::Site> stacks_;
};

}  // namespace

std::vector<Table> record_tables(const Job& job, const Process& process, size_t newest) {
  Tabulator tabulator(job, process);
  const dossier::History& history = process.history();
  return {tabulator.table("process", std::array{process.self}),
          tabulator.table("annotations", process.annotations),
          tabulator.table("incidents", process.incidents),
          tabulator.table("exceptions", process.exceptions),
          tabulator.table("cuda_errors", process.cuda_errors),
          tabulator.table("contexts", process.contexts),
          tabulator.table("streams", process.streams),
          tabulator.table("communicators", process.communicators),
          tabulator.table("collectives", newest_of(history.collectives, newest)),
          tabulator.table("steps", newest_of(process.steps, newest)),
          tabulator.table("launches", newest_of(history.launches, newest)),
          tabulator.table("memory", newest_of(history.memory, newest)),
          tabulator.table("graphs", history.graphs),
          tabulator.table("threads", process.threads),
          tabulator.stacks(),
          tabulator.table("facts", process.facts)};
}

}  // namespace ncclguard::report
