#include "analysis/job.h"

#include <fmt/format.h>

#include "analysis/departures.h"
#include "analysis/fault/faults.h"
#include "analysis/gpu_errors.h"
#include "analysis/host_failures.h"
#include "analysis/lateness.h"
#include "analysis/pause.h"
#include "symbols/files.h"
#include "symbols/symbolizer.h"

namespace ncclguard::diagnosis {
namespace {

template <class Facts>
const Facts& once(std::shared_ptr<const Facts>& known, Facts (*find)(const Job&), const Job& job) {
  if (!known) known = std::make_shared<Facts>(find(job));
  return *known;
}

}  // namespace

const Waits& Job::waits() const { return once(waits_, find_waits, *this); }
const Departures& Job::departures() const { return once(departures_, find_departures, *this); }
const Faults& Job::faults() const { return once(faults_, find_faults, *this); }
const GpuErrors& Job::gpu_errors() const { return once(gpu_errors_, find_gpu_errors, *this); }
const Pause& Job::pause() const { return once(pause_, find_pause, *this); }
const std::vector<HostFailure>& Job::host_failures() const { return once(host_failures_, find_host_failures, *this); }
const std::vector<PeerSet>& Job::peer_sets() const { return once(peer_sets_, find_peer_sets, *this); }

std::optional<SourceSite> Job::site(const Process& process, format::Site site) const {
  const auto line_of = [](const symbols::SourceFrame& frame) {
    return SourceLine{frame.file, static_cast<int>(frame.line), frame.function};
  };
  const symbols::CallSite resolved = symbolizer.resolve(process, site);
  if (!resolved.chosen) return std::nullopt;
  SourceSite found{line_of(*resolved.chosen)};
  if (resolved.inside) found.inside = line_of(*resolved.inside);
  ranges::transform(resolved.frames, std::back_inserter(found.stack), line_of);
  return found;
}

std::string site_key(const std::optional<SourceLine>& site) {
  return site ? fmt::format("{}:{}:{}", symbols::base_name(site->file), site->line, site->function) : "";
}

std::string stack_key(const Process& process, format::Site site) {
  std::string key;
  if ((site & format::kSiteSampled) != 0) return key;
  for (const format::Frame& frame : process.stack(site)) {
    if (frame.kind == format::FrameKind::kPython) {
      key += fmt::format("{}:{};", symbols::base_name(process.text(frame.file)), frame.position);
      continue;
    }
    for (const format::Module& module : process.history().modules) {
      if (frame.position < module.start || frame.position >= module.end) continue;
      key += fmt::format("{}+{:x};", symbols::base_name(process.text(module.path)), frame.position - module.load_bias);
      break;
    }
  }
  return key;
}

}  // namespace ncclguard::diagnosis
