#include "publish/wording.h"

#include "incident/lookup.h"
#include "ncclguard/vendor/cuda.h"
#include "ncclguard/vendor/nccl.h"
#include "safe/names.h"

namespace ncclguard::publish {
namespace {

using journal::text;
using safe::Printable;

// By format::Operation.
constexpr const char* kOperations[] = {"all-reduce", "broadcast", "reduce",         "all-gather", "reduce-scatter",
                                       "all-to-all", "gather",    "scatter",        "send",       "receive",
                                       "put-signal", "signal",    "wait-for-signal"};

}  // namespace

void write_site(safe::Writer& out, format::Site site) {
  const incident::ShownFrames shown(site);
  if (shown.count == 0) return;
  const format::Frame* frame = shown.frames[0];
  out << ((site & format::kSiteBackward) != 0 ? ", in the backward pass from " : ", from ");
  if (const format::Module* module = incident::module_of(*frame)) {
    out << Printable{text(module->path)} << " at";
    for (const format::Frame* call : std::span(shown.frames, shown.count)) {
      out << " 0x" << safe::hex(call->position - 1 - module->load_bias);
    }
  } else {
    out << Printable{text(frame->file)} << ':' << frame->position << " in " << Printable{text(frame->function)};
  }
}

void write_launch(safe::Writer& out, const format::Launch& launch) {
  if (const auto* collective = journal::find<format::Collective>(launch.collective)) {
    write_collective(out, *collective);
    return;
  }
  if (launch.kind == format::LaunchKind::kGraph) {
    out << "replay " << launch.replay.number << " of graph " << launch.replay.graph;
  } else {
    safe::Buffer<256> name;
    safe::write_function_name(name, text(launch.name));
    out << Printable{name.size() != 0 ? name.view() : "an unnamed operation"};
  }
  write_site(out, launch.site);
}

void write_collective(safe::Writer& out, const format::Collective& collective) {
  const auto operation = static_cast<size_t>(collective.operation);
  out << (operation < std::size(kOperations) ? kOperations[operation] : "collective") << ' ' << collective.number
      << " of " << collective.count << " elements";
  write_site(out, collective.site);
}

void write_breach(safe::Writer& out, const format::Breach& breach) {
  out << "the " << (breach.buffer == format::BufferRole::kInput ? "input" : "output") << " buffer at 0x"
      << safe::hex(breach.address);
  switch (breach.kind) {
    case format::BreachKind::kTooSmall:
      out << " needs " << breach.bytes << " bytes and has " << breach.available;
      break;
    case format::BreachKind::kFreed:
      out << " lies in freed memory";
      break;
    case format::BreachKind::kOverlap:
      out << " overlaps the other buffer, and not in place";
      break;
    case format::BreachKind::kRedZone:
      out << " was overrun: " << breach.bytes << " bytes at offset " << breach.offset << " past the end of its "
          << breach.available << "-byte allocation";
      break;
    case format::BreachKind::kInputWritten:
      out << " changed in flight, first seen at offset " << breach.offset << " (" << breach.bytes << " of "
          << breach.available << " probes)";
      break;
    default:
      out << " had " << breach.bytes << " bytes written outside it, at offset " << breach.offset;
  }
}

void write_cuda_error(safe::Writer& out, int code) {
  const char* name = vendor::sticky_error(code).name;
  if (name == nullptr) name = vendor::passing_error(code).text;
  out << "CUDA error " << code;
  if (name != nullptr) out << " (" << name << ')';
}

void write_nccl_error(safe::Writer& out, int code) {
  out << "NCCL error " << code;
  if (code > 0 && code < std::ssize(vendor::kNcclResults)) out << " (" << vendor::kNcclResults[code].words << ')';
}

}  // namespace ncclguard::publish
