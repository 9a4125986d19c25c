#include "dossier/journal.h"

#include <map>
#include <utility>

#include "dossier/sections.h"
#include "dossier/steps_from_calls.h"

namespace ncclguard::dossier {
namespace {

// Bounds what a damaged file can make one process's summary hold.
constexpr size_t kMostSummaryText = 16U << 20;
constexpr uint64_t kMostExceptions = 8;   // the newest, with its causes
constexpr uint64_t kNewestLaunches = 16;  // enough to hold one with a site

class TextReader {
 public:
  explicit TextReader(const Sections& sections) : sections_(sections) {}

  std::string operator()(format::Text reference) {
    if (total_ > kMostSummaryText) return {};
    std::string text = sections_.text(reference);
    total_ += text.size();
    return text;
  }

 private:
  const Sections& sections_;
  size_t total_ = 0;
};

void read_texts(TextReader& read, Process& process) {
  const auto keep = [&](std::initializer_list<format::Text> references) {
    for (const format::Text reference : references) {
      if (reference != 0 && !process.texts.contains(reference)) process.texts.emplace(reference, read(reference));
    }
  };
  const format::Process& self = process.self;
  keep({self.job, self.node, self.boot_id, self.program, self.directory, self.shim_version});
  keep({self.runs, self.ancestors, self.dismissed});
  for (const auto& incident : process.incidents) keep({incident.call, incident.message, incident.cuda_call});
  for (const auto& exception : process.exceptions) keep({exception.type, exception.message});
  for (const auto& error : process.cuda_errors) keep({error.call, error.kernel, error.reason});
  for (const auto& fault : process.gpu_faults) keep({fault.kernel, fault.file});
  for (const auto& context : process.contexts) keep({context.name, context.pci});
  for (const auto& thread : process.threads) keep({thread.call});
  for (const auto& communicator : process.communicators) keep({communicator.library});
  for (const auto& stream : process.streams) keep({stream.held.name});
}

std::vector<Fact> read_facts(const std::vector<format::Fact>& ring, TextReader& read) {
  std::map<format::Text, std::string> keys;
  std::map<std::string_view, std::pair<format::Fact, format::Fact>> first_and_newest;
  for (const format::Fact& fact : ring) {
    const auto [key, added] = keys.try_emplace(fact.key);
    if (added) key->second = read(fact.key);
    if (!key->second.empty()) first_and_newest.try_emplace(key->second, fact, fact).first->second.second = fact;
  }
  std::vector<Fact> facts;
  facts.reserve(first_and_newest.size());
  for (const auto& [key, records] : first_and_newest) {
    const auto& [first, newest] = records;
    if (first.seq != newest.seq) facts.push_back({std::string(key), read(first.value), first.time});
    facts.push_back({std::string(key), read(newest.value), newest.time});
  }
  return facts;
}

std::vector<Fact> read_annotations(const Sections& sections) {
  std::vector<Fact> annotations;
  for (const auto& record : sections.table(&format::Annotation::time)) {
    annotations.push_back({std::string(padded(record.key)), std::string(padded(record.value)), record.time});
  }
  return annotations;
}

// For a journal from before Coverage::overflowed, whose table of streams had 1,024 slots.
uint64_t infer_overflows(const Sections& sections, const Process& process) {
  using format::SectionKind;
  const format::Section& communicators = sections.section(SectionKind::kCommunicators);
  const bool lost_streams = process.streams.size() == 1024 && process.coverage.untagged != 0;
  return (communicators.claimed > communicators.capacity ? bit(SectionKind::kCommunicators) : 0) |
         (lost_streams ? bit(SectionKind::kStreams) : 0);
}

History read_history(Bytes& bytes) {
  try {
    const Sections sections(bytes);
    // Texts and frames come last: a live writer commits them before the records that refer to them.
    return {.launches = sections.ring<format::Launch>(),
            .collectives = sections.ring<format::Collective>(),
            .memory = sections.ring<format::Memory>(),
            .graphs = sections.table(&format::Graph::id),
            .graph_nodes = sections.table(&format::GraphNode::graph),
            .thread_stacks = sections.ring<format::ThreadStack>(),
            .frames = sections.slots<format::Frame>(),
            .modules = sections.table(&format::Module::end),
            .text = sections.all_text()};
  } catch (const Unreadable&) {
    return {};  // the file went away since its summary was read; what it held reads "not observed"
  }
}

History read_stack(Bytes& bytes, format::Site site, Process& excerpt) {
  try {
    const Sections sections(bytes);
    History part;
    const auto keep = [&](std::initializer_list<format::Text> references) {
      for (const format::Text it : references) {
        if (it != 0 && !excerpt.texts.contains(it)) excerpt.texts.emplace(it, sections.text(it));
      }
    };
    for (uint32_t next = site & format::kSiteFrameMask; next != 0 && part.frames.size() < kDeepestStack;) {
      format::Frame& frame = part.frames.emplace_back(sections.frame(next - 1));
      next = std::exchange(frame.caller, static_cast<uint32_t>(part.frames.size() + 1));
      keep({frame.file, frame.function});
    }
    if (std::ranges::count(part.frames, format::FrameKind::kNative, &format::Frame::kind) != 0)
      part.modules = sections.table(&format::Module::end);
    for (const format::Module& module : part.modules) keep({module.path, module.build_id});
    return part;
  } catch (const Unreadable&) {
    return {};
  }
}

void read_steps(const Sections& sections, Process& process) {
  if (sections.section(format::SectionKind::kPace).capacity == 0) return infer_steps(sections, process);
  process.pace = sections.single<format::Pace>();
  process.steps = sections.table(&format::Step::number);
  process.host_gaps = sections.table(&format::HostGap::length);
}

}  // namespace

Process load_journal(const std::shared_ptr<Bytes>& bytes, std::string path, size_t newest_collectives) {
  const Sections sections(*bytes);
  Process process;
  process.path = std::move(path);
  process.damage = sections.damage();
  process.self = sections.single<format::Process>();
  if (process.self.pid == 0)
    throw Unreadable(process.damage.empty() ? "its process record is damaged" : process.damage);
  process.current = (process.self.flags & format::kSnapshot) == 0;
  process.coverage = sections.single<format::Coverage>();
  process.incidents = sections.table(&format::Incident::seq);
  process.contexts = sections.table(&format::Context::id);
  process.collectives = sections.ring<format::Collective>(newest_collectives);
  process.communicators = sections.table(&format::Communicator::serial);
  process.streams = sections.table(&format::Stream::id);
  process.threads = sections.table(&format::Thread::tid);
  process.exceptions = sections.ring<format::Exception>(kMostExceptions);
  process.cuda_errors = sections.ring<format::CudaError>();
  process.gpu_faults = sections.ring<format::GpuFault>();
  for (const auto& record : sections.ring<format::OutOfMemory>(1)) process.out_of_memory = record;
  for (const auto& record : sections.ring<format::FirstNan>(1)) process.first_nan = record.call;
  process.take_main_thread(sections.ring<format::ThreadStack>(1));
  process.take_newest_launch(sections.ring<format::Launch>(kNewestLaunches));
  read_steps(sections, process);
  if (sections.section(format::SectionKind::kCoverage).record_size <= offsetof(format::Coverage, overflowed))
    process.coverage.overflowed = infer_overflows(sections, process);
  const std::vector<format::Fact> facts = sections.ring<format::Fact>();
  TextReader read(sections);
  read_texts(read, process);
  process.facts = read_facts(facts, read);
  process.annotations = read_annotations(sections);
  process.read_history = [bytes] { return read_history(*bytes); };
  process.read_stack = [bytes](format::Site site, Process& excerpt) { return read_stack(*bytes, site, excerpt); };
  process.put_in_order();
  return process;
}

}  // namespace ncclguard::dossier
