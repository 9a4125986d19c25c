#include "report/perfetto.h"

#include <fmt/format.h>

#include <protozero/pbf_writer.hpp>

#include "report/printable.h"
#include "report/timeline.h"
#include "report/words.h"

namespace ncclguard::report {
namespace {

using protozero::pbf_writer;

// Field numbers of Perfetto's trace.proto.
constexpr uint32_t kTracePacket = 1;
constexpr uint32_t kPacketTimestamp = 8, kPacketSequence = 10, kPacketEvent = 11, kPacketTrack = 60;
constexpr uint32_t kTrackUuid = 1, kTrackName = 2, kTrackProcess = 3, kTrackParent = 5;
constexpr uint32_t kProcessPid = 1, kProcessName = 6;
constexpr uint32_t kEventAnnotation = 4, kEventType = 9, kEventTrack = 11, kEventName = 23;
constexpr uint32_t kAnnotationText = 6, kAnnotationName = 10, kAnnotationTextId = 17;
constexpr uint32_t kPacketInterned = 12, kPacketFlags = 13, kInternedTexts = 29, kInternedId = 1, kInternedText = 2;
constexpr uint32_t kStartsInterning = 1, kUsesInterned = 2;
enum class EventType { kBegin = 1, kEnd = 2, kInstant = 3 };

constexpr size_t kLongestText = 400;
constexpr const char* kStack = "stack";  // its text has several lines, which are printable already

class Trace {
 public:
  // Ranks on different nodes may share a pid, so the trace numbers its processes itself.
  uint64_t add_process(const std::string& name) {
    return add_track([&](pbf_writer& track) {
      pbf_writer process(track, kTrackProcess);
      process.add_int32(kProcessPid, ++processes_);
      process.add_string(kProcessName, printable(name));
    });
  }

  uint64_t add_track(uint64_t parent, const std::string& name) {
    return add_track([&](pbf_writer& track) {
      track.add_uint64(kTrackParent, parent);
      track.add_string(kTrackName, name);
    });
  }

  void add_event(uint64_t track, EventType type, WallTime time, const std::string& name = {}, const Lines& notes = {}) {
    pbf_writer packet(trace_, kTracePacket);
    packet.add_uint64(kPacketTimestamp, static_cast<uint64_t>(std::max<int64_t>(time, 0)));
    packet.add_uint32(kPacketSequence, 1);
    const auto stack = ranges::find(notes, kStack, &Line::label);
    const uint64_t stack_id = stack != notes.end() && !stack->text.empty() ? intern(stack->text, packet) : 0;
    pbf_writer event(packet, kPacketEvent);
    event.add_enum(kEventType, static_cast<int32_t>(type));
    event.add_uint64(kEventTrack, track);
    if (type != EventType::kEnd) event.add_string(kEventName, printable(name, kLongestText));
    for (const Line& note : notes) {
      if (note.text.empty()) continue;
      pbf_writer annotation(event, kEventAnnotation);
      annotation.add_string(kAnnotationName, note.label);
      if (note.label == kStack) {
        annotation.add_uint64(kAnnotationTextId, stack_id);
      } else {
        annotation.add_string(kAnnotationText, printable(note.text, kLongestText));
      }
    }
  }

  std::string take() { return std::move(bytes_); }

 private:
  // Thousands of launches share a stack, so its text is written once.
  uint64_t intern(const std::string& text, pbf_writer& packet) {
    packet.add_uint32(kPacketFlags, kUsesInterned);
    const auto [known, is_new] = interned_.try_emplace(text, interned_.size() + 1);
    if (is_new) {
      pbf_writer data(packet, kPacketInterned);
      pbf_writer entry(data, kInternedTexts);
      entry.add_uint64(kInternedId, known->second);
      entry.add_string(kInternedText, text);
    }
    return known->second;
  }

  template <class Describe>
  uint64_t add_track(Describe describe) {
    pbf_writer packet(trace_, kTracePacket);
    packet.add_uint32(kPacketSequence, 1);
    if (tracks_ == 0) packet.add_uint32(kPacketFlags, kStartsInterning);
    pbf_writer track(packet, kPacketTrack);
    track.add_uint64(kTrackUuid, ++tracks_);
    describe(track);
    return tracks_;
  }

  std::string bytes_;
  pbf_writer trace_{bytes_};
  std::unordered_map<std::string, uint64_t> interned_;
  uint64_t tracks_ = 0;
  int32_t processes_ = 0;
};

class ProcessTracks {
 public:
  ProcessTracks(const Report& report, const Process& process, Trace& trace)
      : report_(report),
        process_(process),
        trace_(trace),
        root_(trace.add_process(fmt::format("{} ({}, pid {})", rank_phrase(report.attempt().rank_of(process)),
                                            process.node(), process.self.pid))) {}

  void add_streams() {
    for (const Lane& lane : make_timeline(process_).lanes) {
      const std::string label = stream_label(process_, lane.stream->id);
      const uint64_t track = trace_.add_track(root_, label);
      const bool has_queue = !lane.spans.empty() && lane.spans.back().progress == Progress::kQueued;
      const uint64_t queue = has_queue ? trace_.add_track(root_, label + ", queued") : 0;
      for (const Span& span : lane.spans) add_span(span, track, queue);
    }
  }

  void add_collectives() {
    const uint64_t track = trace_.add_track(root_, "NCCL calls");
    for (const Collective& call : process_.history().collectives) {
      const Communicator* comm = process_.communicator(call.communicator);
      trace_.add_event(track, EventType::kInstant, at(call.time), collective_name(call),
                       {{"call", collective_signature(call)},
                        {"communicator", comm != nullptr ? fmt::format("{:016x}", comm->id) : ""},
                        {"state", process_.finished(call) ? "finished" : "not seen to finish"},
                        {"site", site(call.site).line},
                        {kStack, site(call.site).stack}});
    }
  }

  void add_incidents() {
    const uint64_t track = trace_.add_track(root_, "incidents");
    for (const Incident& incident : process_.incidents) {
      trace_.add_event(track, EventType::kInstant, at(incident.time), incident_name(incident.kind),
                       {{"code", incident.code != 0 ? std::to_string(incident.code) : ""},
                        {"call", std::string(process_.text(incident.call))},
                        {"message", std::string(process_.text(incident.message))},
                        {kStack, site(incident.site).stack}});
    }
  }

  void add_verdict() {
    const Description& verdict = report_.verdict;
    const bool timed = verdict.when != 0;
    trace_.add_event(trace_.add_track(root_, "verdict"), EventType::kInstant,
                     timed ? verdict.when : at(process_.last_seen()), headline(verdict),
                     {{kStack, stack_lines(verdict.site)}});
  }

 private:
  WallTime at(Nanos time) const { return report_.job().clocks.at(process_, time); }

  struct SiteText {
    std::string line;
    std::string stack;
  };

  const SiteText& site(format::Site recorded) {
    const auto [known, is_new] = sites_.try_emplace(recorded);
    if (is_new)
      known->second = {site_line(report_.job(), process_, recorded),
                       stack_lines(report_.job().site(process_, recorded))};
    return known->second;
  }

  void add_span(const Span& span, uint64_t track, uint64_t queue) {
    const Blame blame = blame_of(report_.verdict, process_, span);
    const Lines notes{{"launch", std::to_string(span.launch->ordinal)},
                      {"state", std::string(name(span.progress))},
                      {"site", site(span.launch->site).line},
                      {kStack, site(span.launch->site).stack},
                      {"blame", blame == Blame::kCulprit     ? "culprit"
                                : blame == Blame::kCandidate ? "candidate"
                                                             : ""}};
    const std::string title = span_title(process_, span);
    if (span.progress == Progress::kQueued) {
      return trace_.add_event(queue, EventType::kInstant, at(span.launch->time), title, notes);
    }
    trace_.add_event(track, EventType::kBegin, at(span.begin), title, notes);
    trace_.add_event(track, EventType::kEnd, at(span.end));
  }

  const Report& report_;
  const Process& process_;
  Trace& trace_;
  uint64_t root_;
  std::unordered_map<format::Site, SiteText> sites_;
};

}  // namespace

std::string render_perfetto(const Report& report, size_t most_processes) {
  Trace trace;
  const auto processes = most_telling(report.attempt(), report.verdict, most_processes);
  for (const Process* process : processes) {
    ProcessTracks tracks(report, *process, trace);
    if (process == processes.front()) tracks.add_verdict();
    tracks.add_incidents();
    tracks.add_collectives();
    tracks.add_streams();
    process->forget_history();
  }
  return trace.take();
}

}  // namespace ncclguard::report
