#include "analysis/fault/context.h"

#include "analysis/process_end.h"
#include "dossier/bytes.h"
#include "ncclguard/python_source.h"
#include "symbols/files.h"

namespace ncclguard::diagnosis {
namespace {

// For evidence that names no context: the one with work pending, if the process has several.
format::Context likeliest_context(const Process& process, uint32_t named) {
  if (const format::Context* context = process.context(named)) return *context;
  for (const format::Stream& stream : process.streams) {
    const format::Context* context = process.context(stream.context);
    if (context != nullptr && stream.finished < stream.tagged) return *context;
  }
  return process.contexts.empty() ? format::Context{} : process.contexts.back();
}

FaultContext& context_for(std::vector<FaultContext>& faults, const Process& process, uint32_t context, Nanos time) {
  for (FaultContext& fault : faults) {
    if (context == 0 || fault.context.id == context) return fault;
  }
  return faults.emplace_back(
      FaultContext{.process = &process, .context = likeliest_context(process, context), .time = time});
}

void add_errors(const Process& process, std::vector<FaultContext>& faults) {
  for (const format::Context& context : process.contexts) {
    if (context.error == 0) continue;
    faults.push_back({.process = &process, .context = context, .code = context.error, .time = context.error_time});
  }
  for (const Incident& incident : process.incidents) {
    if (incident.kind != IncidentKind::kFault) continue;
    FaultContext& fault = context_for(faults, process, incident.context, incident.time);
    if (fault.noticed == nullptr) fault.noticed = &incident;
    if (fault.code == 0) fault.code = incident.code;
    if (fault.time == 0) fault.time = incident.time;
  }
  for (FaultContext& fault : faults) {
    const auto record = ranges::find(process.gpu_faults, fault.context.id, &format::GpuFault::context);
    if (record != process.gpu_faults.end()) fault.record = &*record;
  }
}

// A file that was changed after the fault says nothing about the code that ran.
void find_python_function(const FaultContext& fault, Assertion& assertion) {
  if (!assertion.file.starts_with('/') || !assertion.file.ends_with(".py")) return;
  const symbols::File file(assertion.file);
  if (!file || file.size() > kLargestSource || file.modified() > fault.process->wall(fault.time)) return;
  if (std::string name(function_with_assert(file.read(), assertion.line)); !name.empty())
    assertion.function = std::move(name);
}

// The driver's text names no context, so it is used only where one error alone can be that assert's.
void add_assertion(const Process& process, std::vector<FaultContext>& faults) {
  const Incident* incident = open_incident(process, IncidentKind::kDeviceAssert);
  if (incident == nullptr) return;
  if (faults.empty()) context_for(faults, process, incident->context, incident->time).code = vendor::kAssertFailed;
  const auto asserted = [](const FaultContext& fault) { return fault.code == vendor::kAssertFailed; };
  if (ranges::count_if(faults, asserted) != 1) return;
  FaultContext& fault = *ranges::find_if(faults, asserted);
  Assertion& assertion = fault.assertion.emplace(parse_assertion(process.text(incident->message)));
  if (incident->call != 0) assertion.function = process.text(incident->call);
  if (!process.records_the_host()) find_python_function(fault, assertion);
}

// The driver aborts once it has written the dump, so no call need ever have returned the error.
void add_autopsy(const Process& process, std::vector<FaultContext>& faults) {
  if (faults.size() > 1 || (faults.empty() && end_of(process) == End::kFinished)) return;
  std::optional<symbols::CoreFault> autopsy;
  std::string damage;
  const Incident* abort = open_incident(process, IncidentKind::kAbort);
  try {
    autopsy = symbols::read_core_dump(process);
    if (!autopsy && (abort == nullptr || dossier::padded(abort->thread_name) != vendor::kDriverThread)) return;
    if (!autopsy) damage = "the driver wrote one and ended the process, but it is not beside the journal";
  } catch (const dossier::Unreadable& error) {
    damage = error.what();
  }
  FaultContext& fault = context_for(faults, process, 0, abort != nullptr ? abort->time : process.last_seen());
  fault.autopsy = std::move(autopsy);
  fault.autopsy_damage = std::move(damage);
}

}  // namespace

std::vector<FaultContext> fault_contexts(const Process& process) {
  std::vector<FaultContext> faults;
  add_errors(process, faults);
  add_assertion(process, faults);
  add_autopsy(process, faults);
  std::erase_if(faults, [](const FaultContext& fault) {
    return vendor::sticky_error(fault.code).source == vendor::ErrorSource::kHardware;
  });
  return faults;
}

}  // namespace ncclguard::diagnosis
