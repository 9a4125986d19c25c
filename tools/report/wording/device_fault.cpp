// A sticky CUDA error: its summary, its evidence and the next step.
#include "analysis/fault/freed.h"
#include "ncclguard/rescue.h"
#include "report/checklist.h"
#include "report/wording/fault_address.h"
#include "report/wording/suspects.h"

namespace ncclguard::report {
namespace {

// Stream writes tell launches of one stream apart. Only a core dump tells streams, or a graph's lanes, apart.
std::string deciding_setting(const Fault& fault) {
  const auto& all = fault.attribution.candidates;
  if (fault.attribution.proved() || fault.context.autopsy || fault.context.comes_from_outside()) return {};
  const bool side_by_side = ranges::any_of(all, [&](const Suspect& it) {
    return it.window != all[0].window || it.opaque || is_overflow(*it.window->stream) ||
           fault.attribution.may_be_elsewhere || fault.context.may_have_finished() ||
           (it.node && all[0].node && it.kind == LaunchKind::kKernel && it.node->lane != all[0].node->lane);
  });
  const bool writes_suffice =
      !all.empty() && !side_by_side && fault.context.process->self.tags != format::TagMode::kExact;
  return writes_suffice ? "NCCLGUARD_TAGS=exact" : "NCCLGUARD_AUTOPSY=1";
}

std::string summary(const DeviceFault& found) {
  const FaultContext& context = found.fault->context;
  const Attribution& blame = found.fault->attribution;
  const char* error = vendor::sticky_error(context.code).phrase;
  if (context.comes_from_outside()) return fmt::format("the context was ended by {}", error);
  if (context.may_be_another_clients()) return fmt::format("this job or another MPS client on its GPU hit {}", error);
  if (blame.may_be_elsewhere) return fmt::format("work that may not have been recorded hit {}", error);
  std::string text = blame.culprit() != nullptr                               ? title_of(*blame.culprit())
                     : !found.kernel.empty()                                  ? symbols::short_name(found.kernel)
                     : blame.candidates.empty() || blame.candidates[0].opaque ? "work that was not recorded"
                     : blame.candidates.size() == 1                           ? "work that was not tagged"
                                                    : fmt::format("one of {} candidates", blame.candidates.size());
  if (blame.in_one_replay()) {
    const format::Replay& replay = blame.candidates[0].launch.replay;
    text += fmt::format(" in replay {} of graph {}", replay.number, replay.graph);
  }
  const std::string dumped = context.code == 0 && context.autopsy ? context.autopsy->exception : "";
  text += dumped.empty() ? fmt::format(" hit {}", error) : " hit an exception: " + dumped;
  return blame.freed() != nullptr ? text + "; it points into memory that was freed" : text;
}

std::string next_step(const DeviceFault& found) {
  const Fault& fault = *found.fault;
  if (fault.context.comes_from_outside()) return "look at the MPS server or the other device, then retry";
  if (fault.context.may_be_another_clients())
    return "read the MPS server's log and the other clients' output; a run without MPS would tell whose fault it is";
  const std::string place = found.site ? " at " + brief(*found.site) : "";
  std::vector<std::string> steps;
  if (fault.attribution.freed() != nullptr) {
    steps.emplace_back(fault.attribution.candidates[0].node
                           ? "keep that memory alive as long as the graph, or capture it again"
                           : "keep that memory alive until the operation has finished");
  } else if (fault.context.code == vendor::kAssertFailed) {
    steps.push_back(
        fmt::format("check the inputs{} against the assert; a retry on the same data will fail again", place));
  } else if (!found.kernel.empty() || found.site) {
    steps.push_back(fmt::format("check the pointers and sizes passed{}; suspect the GPU if other code faults on it too",
                                place.empty() ? " to it" : place));
  }
  if (const std::string setting = deciding_setting(fault); !setting.empty()) {
    steps.push_back(setting + (fault.attribution.culprit() != nullptr ? " would prove it" : " would name the kernel"));
  }
  return steps.empty() ? "check the candidates in order" : joined(steps);
}

// Returns how a line says it.
std::string add_thread(const std::string& key, const std::optional<Index>& block, const std::optional<Index>& thread,
                       Description& out) {
  if (block) out.add({{key + ".block", *block}});
  if (thread) out.add({{key + ".thread", *thread}});
  return block && thread ? fmt::format(", block [{}], thread [{}]", fmt::join(*block, ","), fmt::join(*thread, ","))
                         : "";
}

void note_assertion(const Assertion& it, Description& out) {
  out.add({{"assert.text", it.text}});
  const std::string thread = add_thread("assert", it.block, it.thread, out);
  out.line("assert",
           it.condition.empty() || it.file.empty()
               ? it.text
               : fmt::format("`{}` failed at {}:{}{}", it.condition, symbols::base_name(it.file), it.line, thread));
}

void note_core_dump(const symbols::CoreFault& core, Description& out) {
  out.add({{"core_dump.exception", core.exception},
           {"core_dump.function", symbols::demangle(core.function)},
           {"core_dump.pc", hex(core.pc)},
           {"core_dump.pc_offset", core.pc_offset}});
  out.line("core dump",
           fmt::format("{} at {}+{:#x}{}{}", core.exception.empty() ? "stopped" : core.exception,
                       symbols::short_name(core.function), core.pc_offset,
                       add_thread("core_dump", core.block, core.thread, out),
                       core.threads > 1 ? fmt::format(" or another of {} in its warp", core.threads) : ""));
}

void note_free(const Job& job, const Fault& fault, Description& out) {
  constexpr Nanos kRecent = 10 * kSecond;
  const FaultContext& context = fault.context;
  const bool telling = fault.attribution.freed() != nullptr;
  const format::Memory* freed = telling ? fault.attribution.freed() : newest_free(context);
  if (!telling && context.has_global_address()) return;
  if (!telling && (context.code != vendor::kIllegalAddress || freed == nullptr || context.time - freed->time > kRecent))
    return;
  const std::optional<SourceSite> site = job.site(*context.process, freed->site);
  const std::optional<SourceSite> allocated = job.site(*context.process, freed->allocated_at);
  if (!context.has_global_address())
    out.line("freed", fmt::format("{}{} at {:#x}, {} {} before the error{}{}",
                                  telling ? "" : "the newest free, which may be unrelated: ", size_phrase(freed->bytes),
                                  freed->address, freed->event == format::MemoryEvent::kUnmap ? "unmapped" : "freed",
                                  duration_phrase(context.time - freed->time), site ? " at " + brief(*site) : "",
                                  allocated ? "; allocated at " + brief(*allocated) : ""));
  if (telling) out.add({{"freed.address", hex(freed->address)}, {"freed.bytes", freed->bytes}});
  if (telling && site)
    out.add(
        {{"freed.site.file", site->file}, {"freed.site.line", site->line}, {"freed.site.function", site->function}});
}

std::string noticed_line(const FaultContext& context, const Incident& incident) {
  const Process& process = *context.process;
  std::string line = fmt::format("error {}", context.code);
  if (const std::string_view call = process.text(incident.call); !call.empty()) line += fmt::format(" from {}", call);
  if (const auto thread = dossier::padded(incident.thread_name); !thread.empty())
    line += fmt::format(" on thread {}", thread);
  if (incident.stream == 0) return line;
  return fmt::format("{}, which asked after {}, launch {}", line, stream_label(process, incident.stream),
                     incident.ordinal);
}

// Empty for a process that ran no collective on this context.
std::string nccl_line(const FaultContext& context, const Suspect* culprit) {
  const Process& process = *context.process;
  const Collective* finished = nullptr;
  const Collective* pending = nullptr;
  for (const Collective& call : process.collectives) {
    const format::Stream* stream = process.stream(call.stream);
    if (stream == nullptr || stream->context != context.context.id || call.state != format::CollectiveState::kLaunched)
      continue;
    if (process.finished(call)) finished = &call;
    if (!process.finished(call) && pending == nullptr) pending = &call;
  }
  std::vector<std::string> parts;
  if (finished != nullptr) parts.push_back(collective_name(*finished) + " had finished");
  if (pending != nullptr && culprit != nullptr && culprit->collective != nullptr) {
    parts.push_back("the fault is in " + collective_signature(*culprit->collective));
  } else if (pending != nullptr) {
    const bool behind =
        culprit != nullptr && pending->stream == culprit->launch.stream && pending->ordinal > culprit->launch.ordinal;
    parts.push_back(collective_name(*pending) + (behind ? " was queued behind it" : " was not seen to finish"));
  }
  return joined(parts);
}

std::string unrescued_line(const Process& process) {
  const auto abort = ranges::find_if(process.incidents, [](auto& it) { return (it.flags & format::kNotRescued) != 0; });
  if (abort == process.incidents.end()) return {};
  std::string line = fmt::format("not rescued: {}", why_unrescued(abort->tid == process.self.pid));
  const std::string_view torch = fact_text(process, fact::kTorchVersion);
  return is_untested_torch(torch) ? fmt::format("{}; PyTorch {}{}{}", line, torch, kUntestedTorch, kNewestTestedTorch)
                                  : line;
}

}  // namespace

void describe(const Job& job, const DeviceFault& found, Description& out) {
  const Fault& fault = *found.fault;
  const FaultContext& context = fault.context;
  out.summary = summary(found);
  out.next = next_step(found);
  note_suspects(job, fault, out);
  note_gpu_record(job, fault, out);
  if (context.assertion) note_assertion(*context.assertion, out);
  if (context.autopsy) note_core_dump(*context.autopsy, out);
  if (!context.autopsy_damage.empty()) out.line("core dump", "not read: " + context.autopsy_damage);
  note_free(job, fault, out);
  if (const std::string setting = deciding_setting(fault); !setting.empty()) out.add({{"deciding_setting", setting}});
  note_grounds(fault, out);
  if (context.noticed != nullptr) out.line("noticed", noticed_line(context, *context.noticed));
  out.line("NCCL", nccl_line(context, fault.attribution.culprit()));
  out.line("abort", unrescued_line(*context.process));
  if (found.on_several_gpus) out.line("repeats", "the same kernel faulted on another GPU, which points at the code");
  if (found.where.size() > 1) out.line("shown", rank_phrase(fault.place.rank) + ", the first by its host's clock");
  if (found.tied.empty()) out.line("hardware", or_not_observed(check_gpu(fault.place, context.time, fault.xid).text));
  for (const Place& it : found.tied) {
    out.candidates.push_back({it.rank, rank_phrase(it.rank),
                              context.is_mps_client()
                                  ? "it got the error, as every MPS client on its GPU does"
                                  : "it faulted inside a collective, which a peer's failure also causes"});
  }
}

}  // namespace ncclguard::report
