#include "incident/wording.h"

#include "incident/lookup.h"
#include "safe/names.h"

namespace ncclguard::incident {
namespace {

using journal::text;
using safe::Printable;

struct Meaning {
  int code;
  const char* words;
};

constexpr Meaning kCudaErrors[] = {
    {2, "out of memory"},           {214, "uncorrectable ECC error"}, {220, "uncorrectable NVLink error"},
    {226, "contained error"},       {700, "illegal address"},         {702, "launch time-out"},
    {710, "device-side assert"},    {714, "hardware stack error"},    {715, "illegal instruction"},
    {716, "misaligned address"},    {717, "invalid address space"},   {718, "invalid program counter"},
    {719, "launch failure"},        {721, "tensor memory leak"},      {810, "MPS client terminated"},
    {911, "external device error"},
};

constexpr Meaning kNcclErrors[] = {
    {1, "unhandled CUDA error"}, {2, "system error"},  {3, "internal error"},
    {4, "invalid argument"},     {5, "invalid usage"}, {6, "remote error"},
};

// By format::Operation.
constexpr const char* kOperations[] = {"all-reduce", "broadcast", "reduce",         "all-gather", "reduce-scatter",
                                       "all-to-all", "gather",    "scatter",        "send",       "receive",
                                       "put-signal", "signal",    "wait-for-signal"};

void write_code(safe::Writer& out, int code, std::span<const Meaning> meanings) {
  out << code;
  for (const Meaning& meaning : meanings) {
    if (meaning.code == code) out << " (" << meaning.words << ')';
  }
}

}  // namespace

void write_site(safe::Writer& out, format::Site site) {
  const ShownFrames shown(site);
  if (shown.count == 0) return;
  const format::Frame* frame = shown.frames[0];
  out << ((site & format::kSiteBackward) != 0 ? ", in the backward pass from " : ", from ");
  if (const format::Module* module = module_of(*frame)) {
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

void write_cuda_error(safe::Writer& out, int code) { write_code(out << "CUDA error ", code, kCudaErrors); }
void write_nccl_error(safe::Writer& out, int code) { write_code(out << "NCCL error ", code, kNcclErrors); }

}  // namespace ncclguard::incident
