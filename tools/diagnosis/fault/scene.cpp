#include "diagnosis/fault/scene.h"

#include <algorithm>

#include "diagnosis/fate.h"
#include "diagnosis/fault/errors.h"
#include "dossier/bytes.h"
#include "symbols/files.h"

namespace ncclguard::diagnosis::fault {
namespace {

using format::Incident;
using format::IncidentKind;

// For evidence that names no context: the one with work pending, if the process has several.
format::Context likeliest_context(const dossier::Process& process, uint32_t named) {
  if (const format::Context* context = process.context(named)) return *context;
  for (const format::Stream& stream : process.streams) {
    const format::Context* context = process.context(stream.context);
    if (context != nullptr && stream.finished < stream.tagged) return *context;
  }
  return process.contexts.empty() ? format::Context{} : process.contexts.back();
}

Scene& scene_for(std::vector<Scene>& scenes, const dossier::Process& process, uint32_t context, format::Nanos time) {
  for (Scene& scene : scenes) {
    if (context == 0 || scene.context.id == context) return scene;
  }
  return scenes.emplace_back(Scene{.process = &process, .context = likeliest_context(process, context), .time = time});
}

void add_errors(const dossier::Process& process, std::vector<Scene>& scenes) {
  for (const format::Context& context : process.contexts) {
    if (context.error == 0) continue;
    scenes.push_back({.process = &process, .context = context, .code = context.error, .time = context.error_time});
  }
  for (const Incident& incident : process.incidents) {
    if (incident.kind != IncidentKind::kFault) continue;
    Scene& scene = scene_for(scenes, process, incident.context, incident.time);
    if (scene.noticed == nullptr) scene.noticed = &incident;
    if (scene.code == 0) scene.code = incident.code;
    if (scene.time == 0) scene.time = incident.time;
  }
}

// A file that was changed after the fault says nothing about the code that ran.
void find_python_function(const Scene& scene, Assertion& assertion) {
  constexpr uint64_t kLargestSource = 16 << 20;
  if (!assertion.file.starts_with('/') || !assertion.file.ends_with(".py")) return;
  const symbols::File file(assertion.file);
  if (!file || file.size() > kLargestSource || file.modified() > scene.process->wall(scene.time)) return;
  if (std::string name = enclosing_def(file.read(), assertion.line); !name.empty())
    assertion.function = std::move(name);
}

// The driver's text names no context, so it is used only where one error alone can be that assert's.
void add_assertion(const dossier::Process& process, std::vector<Scene>& scenes) {
  const Incident* incident = open_incident(process, IncidentKind::kDeviceAssert);
  if (incident == nullptr) return;
  if (scenes.empty()) scene_for(scenes, process, incident->context, incident->time).code = kAssertFailed;
  const auto asserted = [](const Scene& scene) { return scene.code == kAssertFailed; };
  if (std::count_if(scenes.begin(), scenes.end(), asserted) != 1) return;
  Scene& scene = *std::find_if(scenes.begin(), scenes.end(), asserted);
  find_python_function(scene, scene.assertion.emplace(parse_assertion(process.text(incident->message))));
}

// The driver aborts once it has written the dump, so no call need ever have returned the error.
void add_autopsy(const dossier::Process& process, std::vector<Scene>& scenes) {
  if (scenes.size() > 1 || (scenes.empty() && fate(process) == Fate::kFinished)) return;
  std::optional<symbols::CoreFault> autopsy;
  std::string damage;
  const Incident* abort = open_incident(process, IncidentKind::kAbort);
  try {
    autopsy = symbols::read_core_dump(process);
    if (!autopsy && (abort == nullptr || dossier::padded(abort->thread_name) != "cuda-EvtHandlr")) return;
    if (!autopsy) damage = "the driver wrote one and ended the process, but it is not beside the journal";
  } catch (const dossier::Unreadable& error) {
    damage = error.what();
  }
  Scene& scene = scene_for(scenes, process, 0, abort != nullptr ? abort->time : process.last_seen());
  scene.autopsy = std::move(autopsy);
  scene.autopsy_damage = std::move(damage);
}

}  // namespace

std::vector<Scene> find_scenes(const dossier::Process& process) {
  std::vector<Scene> scenes;
  add_errors(process, scenes);
  add_assertion(process, scenes);
  add_autopsy(process, scenes);
  std::erase_if(scenes, [](const Scene& scene) { return error_kind(scene.code).source == Source::kHardware; });
  return scenes;
}

}  // namespace ncclguard::diagnosis::fault
