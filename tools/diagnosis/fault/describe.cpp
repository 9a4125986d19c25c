#include "diagnosis/fault/describe.h"

#include <fmt/format.h>

#include <algorithm>

#include "diagnosis/fault/candidates.h"
#include "diagnosis/fault/errors.h"
#include "diagnosis/fault/evidence.h"
#include "diagnosis/sites.h"
#include "diagnosis/words.h"
#include "symbols/names.h"

namespace ncclguard::diagnosis::fault {
namespace {

constexpr size_t kMaxCandidates = 64;

// Stream writes tell launches of one stream apart. Only a core dump tells streams, or a graph's lanes, apart.
std::string deciding_setting(const Scene& scene, const Judgement& judgement) {
  if (judgement.proved() || scene.autopsy || error_kind(scene.code).source == Source::kOutside) return {};
  const auto& candidates = judgement.candidates;
  const auto side_by_side = [&](const Suspect& other) {
    return other.window != candidates[0].window || other.opaque || scene.may_have_finished() ||
           (other.node && candidates[0].node && other.node->lane != candidates[0].node->lane);
  };
  const bool writes_suffice = !candidates.empty() && scene.process->self.tags != format::TagMode::kExact &&
                              std::none_of(candidates.begin(), candidates.end(), side_by_side);
  return writes_suffice ? "NCCLGUARD_TAGS=exact" : "NCCLGUARD_AUTOPSY=1";
}

// A free that some candidate's arguments point into.
const format::Memory* telling_free(const Judgement& judgement) {
  return judgement.candidates.empty() ? nullptr : judgement.candidates[0].freed;
}

// Without a culprit the finding still says whatever all the candidates have in common.
void name_the_culprit(const Scene& scene, const Judgement& judgement, Finding& finding) {
  const auto& all = finding.candidates;
  if (all.empty()) {
    if (scene.autopsy) finding.kernel = symbols::demangle(scene.autopsy->kernel);
    return;
  }
  const bool decided = judgement.culprit() != nullptr;
  if (!decided &&
      (all.size() < judgement.candidates.size() || scene.process->self.tags == format::TagMode::kCollective)) {
    return;
  }
  const auto shared = [&](auto value_of) {
    return decided ||
           std::all_of(all.begin(), all.end(), [&](const auto& c) { return value_of(c) == value_of(all[0]); });
  };
  if (shared([](const Candidate& c) { return c.kernel; })) finding.kernel = all[0].kernel;
  if (shared([](const Candidate& c) { return c.stream; })) finding.stream = all[0].stream;
  if (shared([](const Candidate& c) { return site_phrase(c.site); })) finding.site = all[0].site;
  if (decided) finding.details = all[0].details;
}

bool in_one_replay(const std::vector<Suspect>& candidates) {
  return !candidates.empty() && std::all_of(candidates.begin(), candidates.end(), [&](const Suspect& suspect) {
    return suspect.node && suspect.launch.seq == candidates[0].launch.seq;
  });
}

std::string subject(const Judgement& judgement, const Finding& finding) {
  if (const Suspect* culprit = judgement.culprit()) return title_of(*culprit);
  if (!finding.kernel.empty()) return symbols::short_name(finding.kernel);
  if (judgement.candidates.empty() || judgement.candidates[0].opaque) return "work that was not recorded";
  if (judgement.candidates.size() == 1) return "work that was not tagged";
  return fmt::format("one of {} candidates", judgement.candidates.size());
}

std::string summary(const Scene& scene, const Judgement& judgement, const Finding& finding) {
  const ErrorKind error = error_kind(scene.code);
  if (error.source == Source::kOutside) return fmt::format("the context was ended by {}", error.phrase);
  std::string text = subject(judgement, finding);
  if (in_one_replay(judgement.candidates)) {
    const format::Replay& replay = judgement.candidates[0].launch.replay;
    text += fmt::format(" in replay {} of graph {}", replay.number, replay.graph);
  }
  const bool dump_tells = scene.code == 0 && scene.autopsy && !scene.autopsy->exception.empty();
  text += dump_tells ? " hit an exception: " + scene.autopsy->exception : fmt::format(" hit {}", error.phrase);
  return telling_free(judgement) != nullptr ? text + "; it points into memory that was freed" : text;
}

std::string next_step(const Scene& scene, const Judgement& judgement, const Finding& finding) {
  if (error_kind(scene.code).source == Source::kOutside)
    return "look at the MPS server or the other device, then retry";
  const std::string place = finding.site ? " at " + brief(*finding.site) : "";
  std::vector<std::string> steps;
  if (telling_free(judgement) != nullptr) {
    steps.emplace_back(judgement.candidates[0].node ? "keep that memory alive as long as the graph, or capture it again"
                                                    : "keep that memory alive until the operation has finished");
  } else if (scene.code == kAssertFailed) {
    steps.push_back(
        fmt::format("check the inputs{} against the assert; a retry on the same data will fail again", place));
  } else if (!finding.kernel.empty() || finding.site) {
    steps.push_back(fmt::format("check the pointers and sizes passed{}; suspect the GPU if other code faults on it too",
                                place.empty() ? " to it" : place));
  }
  if (const std::string setting = deciding_setting(scene, judgement); !setting.empty()) {
    steps.push_back(
        fmt::format("{} would {}", setting, judgement.culprit() != nullptr ? "prove it" : "name the kernel"));
  }
  return steps.empty() ? "check the candidates in order" : fmt::format("{}", fmt::join(steps, "; "));
}

// Which candidates are left depends on timing, so only what is known of the culprit goes into the signature.
std::string identity(const Scene& scene, const Finding& finding) {
  std::string text =
      fmt::format("{}|{}|{}", scene.code, symbols::short_name(finding.kernel), site_identity(finding.site));
  return scene.assertion ? text + "|" + scene.assertion->condition : text;
}

void add_index(std::vector<Detail>& details, const char* key, const std::optional<Index>& index) {
  if (index) details.push_back({key, std::vector<int64_t>(index->begin(), index->end())});
}

void add_free_details(const Case& job, const Scene& scene, const format::Memory& freed, std::vector<Detail>& details) {
  details.push_back({"freed.address", fmt::format("{:#x}", freed.address)});
  details.push_back({"freed.bytes", static_cast<int64_t>(freed.bytes)});
  if (const auto site = site_of(job, *scene.process, freed.site)) {
    details.push_back({"freed.site.file", site->file});
    details.push_back({"freed.site.line", int64_t{site->line}});
    details.push_back({"freed.site.function", site->function});
  }
}

void add_details(const Case& job, const Scene& scene, const Judgement& judgement, std::vector<Detail>& details) {
  if (judgement.culprit() == nullptr && in_one_replay(judgement.candidates)) {
    const format::Replay& replay = judgement.candidates[0].launch.replay;
    details.push_back({"graph.id", static_cast<int64_t>(replay.graph)});
    details.push_back({"graph.replay", static_cast<int64_t>(replay.number)});
  }
  if (scene.assertion) {
    details.push_back({"assert.text", scene.assertion->text});
    add_index(details, "assert.block", scene.assertion->block);
    add_index(details, "assert.thread", scene.assertion->thread);
  }
  if (scene.autopsy) {
    details.push_back({"core_dump.exception", scene.autopsy->exception});
    details.push_back({"core_dump.function", symbols::demangle(scene.autopsy->function)});
    details.push_back({"core_dump.pc", fmt::format("{:#x}", scene.autopsy->pc)});
    details.push_back({"core_dump.pc_offset", static_cast<int64_t>(scene.autopsy->pc_offset)});
    add_index(details, "core_dump.block", scene.autopsy->block);
    add_index(details, "core_dump.thread", scene.autopsy->thread);
  }
  if (const format::Memory* freed = telling_free(judgement)) add_free_details(job, scene, *freed, details);
  if (std::string setting = deciding_setting(scene, judgement); !setting.empty()) {
    details.push_back({"deciding_setting", std::move(setting)});
  }
  for (Detail& detail : window_details(scene, judgement.windows)) details.push_back(std::move(detail));
}

}  // namespace

Finding describe(const Case& job, const Scene& scene, const Judgement& judgement) {
  const dossier::Process& process = *scene.process;
  const format::Memory* freed = telling_free(judgement);
  Finding finding{
      .kind = Kind::kDeviceFault,
      .confidence = judgement.proved() ? Confidence::kProved : Confidence::kLikely,
      .action = scene.code == kAssertFailed || freed != nullptr ? Action::kFixCode : Action::kInvestigate,
      .when = process.wall(scene.time),
      .where = {{job.attempt.rank_of(process, scene.context.id), &process, scene.context.id}},
  };
  if (scene.code != 0) finding.code = scene.code;
  for (const Suspect& suspect : judgement.candidates) {
    if (finding.candidates.size() < kMaxCandidates) finding.candidates.push_back(make_candidate(job, scene, suspect));
  }
  name_the_culprit(scene, judgement, finding);
  if (judgement.culprit() != nullptr && finding.candidates.size() == 1) finding.candidates.clear();
  finding.summary = summary(scene, judgement, finding);
  finding.identity = identity(scene, finding);
  finding.evidence = evidence_for(job, scene, judgement, freed);
  finding.next = next_step(scene, judgement, finding);
  add_details(job, scene, judgement, finding.details);
  return finding;
}

}  // namespace ncclguard::diagnosis::fault
