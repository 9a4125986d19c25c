#include "report/records.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <span>

#include "diagnosis/fate.h"
#include "diagnosis/sites.h"
#include "diagnosis/words.h"
#include "dossier/masking.h"
#include "report/coverage.h"
#include "symbols/names.h"
#include "symbols/symbolizer.h"

namespace ncclguard::report {
namespace {

using dossier::Process;
using Names = std::initializer_list<std::string_view>;

template <class Number>
int64_t number(Number value) {
  return static_cast<int64_t>(value);
}

template <class Enum>
std::string word(Names names, Enum value) {
  return diagnosis::name_in({names.begin(), names.size()}, number(value), "value");
}

std::string hex(uint64_t value) { return fmt::format("{:#x}", value); }

template <class Record>
std::span<const Record> newest_of(const std::vector<Record>& records, size_t count) {
  return std::span(records).last(std::min(count, records.size()));
}

class Tabulator {
 public:
  Tabulator(const diagnosis::Case& job, const Process& process) : job_(job), process_(process) {}

  template <class Records>
  Table table(std::string name, const Records& records) {
    Table made{std::move(name)};
    for (const auto& record : records) made.rows.push_back(row(record));
    return made;
  }

  // The incidents' stacks, and each thread's newest.
  Table stacks() {
    Table made{"stacks"};
    const auto add = [&](const std::string& of, uint32_t tid, format::Nanos when, format::Site where) {
      for (const symbols::SourceFrame& frame : job_.symbolizer.resolve(process_, where).frames) {
        const diagnosis::SourceSite place{frame.file, static_cast<int>(frame.line), frame.function};
        made.rows.push_back(
            {{"of", of}, {"tid", number(tid)}, {"time", time(when)}, {"frame", diagnosis::site_phrase(place)}});
      }
    };
    for (const format::Incident& each : process_.incidents)
      add(fmt::format("incident {}", each.seq), each.tid, each.time, each.site);
    std::map<uint32_t, const format::ThreadStack*> by_thread;
    for (const format::ThreadStack& each : process_.history().thread_stacks) by_thread[each.tid] = &each;
    for (const auto& [tid, stack] : by_thread) {
      const bool is_main = (stack->flags & format::kMainThread) != 0;
      const std::string of =
          fmt::format("{}, {}", is_main ? "main thread" : dossier::padded(stack->name), text(stack->wait));
      const size_t before = made.rows.size();
      add(of, tid, stack->time, stack->site);
      if (made.rows.size() == before)
        made.rows.push_back({{"of", of}, {"tid", number(tid)}, {"time", time(stack->time)}, {"frame", std::string()}});
    }
    return made;
  }

 private:
  std::string text(format::Text reference) const { return std::string(process_.text(reference)); }

  int64_t time(format::Nanos when) const {
    constexpr int64_t kNanosPerMicro = 1000;
    return when == 0 ? 0 : number(when - process_.self.started) / kNanosPerMicro;
  }

  const std::string& site(format::Site where) {
    const auto [known, added] = sites_.try_emplace(where);
    if (added && where != 0) known->second = diagnosis::site_phrase(diagnosis::site_of(job_, process_, where));
    return known->second;
  }

  Row row(const format::Process& it) const {
    return {{"rank", number(job_.attempt.rank_of(process_))},
            {"node", text(it.node)},
            {"pid", number(it.pid)},
            {"started", dossier::rfc3339(process_.wall(it.started))},
            {"last_seen", time(process_.last_seen())},
            {"state", diagnosis::fate_phrase(process_)},
            {"resident_bytes", number(it.resident_bytes)},
            {"shim", text(it.shim_version)},
            {"program", text(it.program)},
            {"path", dossier::masked(process_.path)}};
  }

  Row row(const format::Incident& it) const {
    return {{"seq", number(it.seq)},
            {"time", time(it.time)},
            {"kind", diagnosis::incident_name(it.kind)},
            {"code", number(it.code)},
            {"recovered", (it.flags & format::kRecovered) != 0},
            {"repeats", number(it.repeats)},
            {"thread", std::string(dossier::padded(it.thread_name))},
            {"call", text(it.call)},
            {"message", text(it.message)}};
  }

  Row row(const format::Context& it) const {
    return {{"id", number(it.id)},
            {"device", number(it.device)},
            {"name", text(it.name)},
            {"gpu_uuid", dossier::gpu_uuid(it)},
            {"pci", text(it.pci)},
            {"error", number(it.error)},
            {"destroyed", (it.flags & format::kContextDestroyed) != 0}};
  }

  Row row(const format::Stream& it) const {
    return {{"id", number(it.id)},
            {"label", diagnosis::stream_label(process_, it.id)},
            {"context", number(it.context)},
            {"submitted", number(it.submitted)},
            {"finished", number(std::max(it.finished, it.marked))},
            {"moved", time(it.moved)},
            {"polled", time(it.polled)},
            {"destroyed", (it.flags & format::kStreamDestroyed) != 0}};
  }

  Row row(const format::Communicator& it) {
    return {{"serial", number(it.serial)},
            {"id", hex(it.id)},
            {"rank", number(it.rank)},
            {"size", number(it.size)},
            {"origin", word({"unique_id", "init_all", "split", "shrink", "grow", "unseen"}, it.origin)},
            {"state", word({"joining", "ready", "failed", "closing", "destroyed", "aborted", "leaked"}, it.state)},
            {"context", number(it.context)},
            {"collectives", number(it.collectives)},
            {"nccl", diagnosis::nccl_version_phrase(it.nccl_version)},
            {"library", text(it.library)},
            {"site", site(it.site)}};
  }

  Row row(const format::Collective& it) {
    const bool reduces = it.reduction != format::kNoReduction;
    return {{"seq", number(it.seq)},
            {"time", time(it.time)},
            {"communicator", number(it.communicator)},
            {"operation", diagnosis::operation_name(it.operation)},
            {"number", number(it.number)},
            {"count", number(it.count)},
            {"datatype", diagnosis::datatype_name(it.datatype)},
            {"reduction", reduces ? diagnosis::reduction_name(it.reduction) : std::string()},
            {"peer", number(it.peer)},
            {"state", word({"called", "in_progress", "launched", "discarded"}, it.state)},
            {"finished", process_.finished(it)},
            {"stream", number(it.stream)},
            {"group", number(it.group)},
            {"graph", number(it.graph)},
            {"hash", hex(it.hash)},
            {"skipped", std::string(skip_key(it.skipped))},
            {"site", site(it.site)}};
  }

  Row row(const format::Launch& it) {
    return {{"seq", number(it.seq)},
            {"time", time(it.time)},
            {"stream", number(it.stream)},
            {"ordinal", number(it.ordinal)},
            {"kind", word({"kernel", "copy", "memset", "graph", "wait", "collective_end", "external_wait"}, it.kind)},
            {"finished", process_.finished(it.stream, it.ordinal)},
            {"tagged", (it.flags & format::kTagged) != 0},
            {"collective", number(it.collective)},
            {"name", symbols::short_name(process_.text(it.name))},
            {"site", site(it.site)}};
  }

  Row row(const format::Memory& it) {
    return {{"seq", number(it.seq)},
            {"time", time(it.time)},
            {"event", word({"free", "free_async", "unmap", "failed_allocation"}, it.event)},
            {"address", hex(it.address)},
            {"bytes", number(it.bytes)},
            {"site", site(it.site)}};
  }

  Row row(const format::Graph& it) {
    return {{"id", number(it.id)},
            {"captured", time(it.captured)},
            {"nodes", number(it.nodes)},
            {"replays", number(it.replays)},
            {"site", site(it.site)}};
  }

  Row row(const format::Thread& it) {
    const bool inside = it.call != 0;
    return {{"tid", number(it.tid)},
            {"inside", text(it.call)},
            {"since", inside ? time(it.entered) : 0},
            {"site", site(inside ? it.site : 0)}};
  }

  Row row(const dossier::Fact& it) const { return {{"time", time(it.time)}, {"key", it.key}, {"value", it.value}}; }

  const diagnosis::Case& job_;
  const Process& process_;
  std::map<format::Site, std::string> sites_;
};

}  // namespace

std::vector<Table> record_tables(const diagnosis::Case& job, const Process& process, size_t newest) {
  Tabulator tabulator(job, process);
  const dossier::History& history = process.history();
  return {tabulator.table("process", std::array{process.self}),
          tabulator.table("annotations", process.annotations),
          tabulator.table("incidents", process.incidents),
          tabulator.table("contexts", process.contexts),
          tabulator.table("streams", process.streams),
          tabulator.table("communicators", process.communicators),
          tabulator.table("collectives", newest_of(history.collectives, newest)),
          tabulator.table("launches", newest_of(history.launches, newest)),
          tabulator.table("memory", newest_of(history.memory, newest)),
          tabulator.table("graphs", history.graphs),
          tabulator.table("threads", process.threads),
          tabulator.stacks(),
          tabulator.table("facts", process.facts)};
}

}  // namespace ncclguard::report
