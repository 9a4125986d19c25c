#include "publish/summary.h"

#include <csignal>

#include "incident/lookup.h"
#include "incident/table.h"
#include "journal/journal.h"
#include "journal/naming.h"
#include "journal/storage.h"
#include "ncclguard/rescue.h"
#include "ncclguard/vendor/cuda.h"
#include "publish/wording.h"
#include "safe/glibc.h"
#include "safe/racy.h"
#include "safe/system.h"

namespace ncclguard::publish {
namespace {

using format::Incident;
using format::IncidentKind;
using format::Launch;
using journal::text;
using safe::Printable;

constexpr size_t kMostListed = 4;
constexpr size_t kMessageBytes = 500;

class Description {
 public:
  Description(safe::Writer& out, std::string_view prefix, const Incident& incident)
      : out_(out), prefix_(prefix), incident_(incident) {}

  void write() {
    write_process_name(out_ << prefix_);
    out_ << ": ";
    headline();
    if (incident_.repeats != 0) out_ << "; seen " << incident_.repeats + 1 << " times";
    if ((incident_.flags & format::kRecovered) != 0) out_ << "; the job went on";
    message("message", incident_.message);
    if ((incident_.flags & format::kNotRescued) != 0) why_not_rescued();
    if (collective() != nullptr) write_collective(line("operation"), *collective());
    if (incident_.cuda_code != 0) {
      write_cuda_error(line("beneath it") << Printable{text(incident_.cuda_call)} << ": ", incident_.cuda_code);
    }
    const bool faulted = incident_.kind == IncidentKind::kFault || is_drivers_abort();
    if (faulted) device_assert();
    if (faulted || incident_.kind == IncidentKind::kStall) frontiers();
    if (incident_.kind == IncidentKind::kBreach) launches_around_breach();
    out_ << '\n';
  }

 private:
  safe::Writer& line(std::string_view label) { return out_ << '\n' << prefix_ << "  " << label << ": "; }

  const format::Collective* collective() const { return journal::find<format::Collective>(incident_.collective); }

  bool is_drivers_abort() const {
    return incident_.kind == IncidentKind::kAbort && safe::field_text(incident_.thread_name) == vendor::kDriverThread;
  }

  void headline() {
    const Printable call{text(incident_.call)};
    const Printable thread{safe::field_text(incident_.thread_name)};
    switch (incident_.kind) {
      case IncidentKind::kFault:
        write_cuda_error(out_, incident_.code);
        out_ << ", noticed by thread " << thread << (call.text.empty() ? "" : " in ") << call;
        return;
      case IncidentKind::kNcclError:
        write_nccl_error(out_, incident_.code);
        out_ << (call.text.empty() ? "" : " in ") << call;
        break;
      case IncidentKind::kBreach:
        write_breach(out_, incident_.breach);
        return;
      case IncidentKind::kStall:
        out_ << "work has stalled" << (call.text.empty() ? "" : " in ") << call;
        break;
      case IncidentKind::kException:
        out_ << "Python raised " << call;
        break;
      case IncidentKind::kCudaError:
        write_cuda_error(out_ << "exiting after ", incident_.code);
        out_ << (call.text.empty() ? "" : " in ") << call;
        break;
      case IncidentKind::kAbort:
        if (is_drivers_abort()) {
          out_ << "the CUDA driver is ending the process, as it does after writing a core dump of a GPU fault";
          return;
        }
        if ((incident_.flags & format::kBySanitizer) != 0) {
          out_ << "a sanitizer found an error on thread " << thread;
          break;
        }
        out_ << "thread " << thread << " called abort()" << (call.text.empty() ? "" : " over an uncaught ") << call;
        break;
      default:
        signal();
        out_ << " on thread " << thread;
    }
    write_site(out_, incident_.site);
  }

  void signal() {
    const char* name = safe::signal_abbreviation(incident_.code);
    out_ << "SIG" << (name != nullptr ? name : "?");
    if (incident_.breach.address != 0) out_ << " at address 0x" << safe::hex(incident_.breach.address);
  }

  // The first line alone: PyTorch's exceptions go on with advice and a stack.
  void message(std::string_view label, format::Text id) {
    const std::string_view whole = text(id);
    const std::string_view first(whole.data(), std::min(whole.find('\n', 1), whole.size()));
    if (!first.empty()) line(label) << Printable{first, kMessageBytes};
  }

  void why_not_rescued() {
    const auto* torch = incident::newest_where<format::Fact>(
        [](const format::Fact& fact) { return text(fact.key) == format::fact::kTorchVersion; });
    const std::string_view version = torch != nullptr ? text(torch->value) : "";
    line("not rescued") << why_unrescued(incident_.tid == journal::process().pid);
    if (is_untested_torch(version)) out_ << "; PyTorch " << Printable{version} << kUntestedTorch << kNewestTestedTorch;
  }

  void device_assert() {
    for (const Incident& other : journal::used_slots<Incident>()) {
      if (safe::load(other.seq) != 0 && other.kind == IncidentKind::kDeviceAssert) message("assert", other.message);
    }
  }

  void frontiers() {
    size_t count = 0;
    for (const format::Stream& stream : journal::used_slots<format::Stream>()) {
      if (!incident::has_unfinished_work(stream) || (incident_.context != 0 && stream.context != incident_.context))
        continue;
      const Launch* frontier = incident::frontier_of(stream);
      if (frontier == nullptr || ++count > kMostListed) continue;
      line("first unfinished") << "stream " << stream.id
                               << ((stream.flags & format::kDefaultStream) != 0 ? " (default)" : "") << ", launch "
                               << frontier->ordinal << ": ";
      write_launch(out_, *frontier);
    }
    if (count > kMostListed) line("first unfinished") << "on " << count - kMostListed << " more streams";
  }

  // An input changes through work that other streams got after the call; an overrun comes before the call.
  void launches_around_breach() {
    const format::Collective* operation = collective();
    const format::Nanos called = operation != nullptr ? operation->time : incident_.time;
    const bool in_flight = incident_.breach.kind == format::BreachKind::kInputWritten && operation != nullptr;
    if (in_flight) {
      const auto elsewhere = [&](const Launch& launch) { return launch.stream != operation->stream; };
      if (list("ran meanwhile", called, true, elsewhere)) return;
      list("may have run meanwhile", called, false, elsewhere);
    } else if (incident_.breach.kind == format::BreachKind::kRedZone) {
      list("ran before", called, false, [](const Launch&) { return true; });
    }
  }

  // The job's own launches nearest to `time` on one side of it.
  template <class Test>
  bool list(std::string_view label, format::Nanos time, bool later, Test test) {
    const Launch* nearest[kMostListed]{};
    size_t count = 0;
    incident::visit_newest_first<Launch>([&](const Launch& launch) {
      const bool works = launch.kind != format::LaunchKind::kWait && launch.collective == 0;
      if (works && (launch.time >= time) == later && test(launch)) nearest[count++ % kMostListed] = &launch;
      return later ? launch.time >= time : count < kMostListed;
    });
    for (size_t shown = 0; shown < std::min(count, kMostListed); ++shown) {
      write_launch(line(label), *nearest[(count - 1 - shown) % kMostListed]);
    }
    return count != 0;
  }

  safe::Writer& out_;
  std::string_view prefix_;
  const Incident& incident_;
};

}  // namespace

void write_process_name(safe::Writer& out) {
  const format::Process& self = journal::process();
  const int32_t rank = safe::load(self.rank);  // it may be learnt late
  if (rank >= 0) out << "rank " << rank << " (";
  out << Printable{text(self.node)} << ", pid " << self.pid << (rank >= 0 ? ")" : "");
  if ((safe::load(self.flags) & format::kSimulated) != 0) out << ", simulated GPU";
}

void describe(safe::Writer& out, std::string_view prefix, const Incident& incident) {
  // The job goes on writing, and cannot be made to wait.
  safe::racy([&] { Description(out, prefix, incident).write(); });
}

void write_next_step(safe::Writer& out, std::string_view prefix) {
  const journal::Folder& folder = journal::folder_to_read();
  out << prefix << "  for a verdict: ncclguard report ";
  if (folder.created()) {
    const std::string_view path = folder.path();
    out << safe::ShellWord{{path.data(), path.rfind('/')}} << '\n';
  } else {
    out << "THIS_LOG\n";
  }
}

void write_summary(safe::Writer& out) {
  const format::Process& self = journal::process();
  write_process_name(out << "ncclguard " NCCLGUARD_VERSION ": ");
  out << ", running " << Printable{text(self.program)} << '\n';
  write_next_step(out, "");
  for (const format::Annotation& note : journal::used_slots<format::Annotation>()) {
    if (safe::load(note.time) == 0) continue;
    const format::Annotation copy = safe::racy([&] { return note; });  // the job may be setting it again
    out << "  " << Printable{safe::field_text(copy.key)} << " = " << Printable{safe::field_text(copy.value)} << '\n';
  }
  for (const Incident* incident = incident::incident_after(0); incident != nullptr;
       incident = incident::incident_after(incident->seq)) {
    if (incident->kind == IncidentKind::kDeviceAssert) continue;
    journal::write_utc(out << '\n', incident->time + static_cast<uint64_t>(self.wall_offset_ns));
    describe(out << '\n', "", *incident);
  }
}

}  // namespace ncclguard::publish
