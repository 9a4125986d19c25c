// Journals, state records and logs, from their bytes through every rule to a report.
// The input is a log, or several journals one after another, so that the rules across ranks are reached.
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <random>
#include <string>
#include <string_view>

#include "dossier/bundle_masking.h"
#include "dossier/copies.h"
#include "dossier/journal.h"
#include "dossier/logs.h"
#include "dossier/lost_peers.h"
#include "dossier/state_record.h"
#include "report/perfetto.h"
#include "report/records.h"
#include "report/status/status.h"
#include "symbols/symbolizer.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace {

using namespace ncclguard;

constexpr size_t kMostProcesses = 8;
constexpr size_t kRecordsShown = 2;
constexpr std::string_view kMagic = "NCLGUARD";

// What the reader would learn from the machine. It stands in the padding of a journal's header.
enum Writer : char { kGone, kRunning, kUnknown };
constexpr size_t kWriterAt = offsetof(format::Header, padding);

dossier::Process journal_of(std::string_view bytes) {
  dossier::Process process = dossier::load_journal(dossier::memory_bytes(std::string(bytes)), "/absent/journal");
  if (process.self.ending != format::Ending::kNone || !process.current) return process;
  if (bytes[kWriterAt] == kRunning) process.mark_live();
  process.current = bytes[kWriterAt] < kUnknown;
  return process;
}

// The work grows with the ranks that a job claims, and a million of them take a second.
void cap_ranks(dossier::Process& process) {
  constexpr int32_t kMost = 40;
  const auto cap = [](int32_t& rank, int32_t& size) {
    rank = std::min(rank, kMost - 1);
    size = std::min(size, +kMost);
  };
  cap(process.self.rank, process.self.world_size);
  for (format::Communicator& comm : process.communicators) cap(comm.rank, comm.size);
}

dossier::Dossier load(std::string_view input, size_t lot) {
  dossier::Dossier read;
  const auto keep = [&](auto parse, std::string_view bytes) {
    if (read.processes.size() + read.gaps.size() == kMostProcesses) return;
    try {
      dossier::Process process = parse(bytes);
      if (lot % 251 != 0) cap_ranks(process);
      const auto known = std::ranges::find(read.processes, identity(process), dossier::identity);
      if (known != read.processes.end()) return merge(*known, std::move(process));
      read.processes.push_back(std::move(process));
    } catch (const dossier::Unreadable& cause) {
      read.gaps.push_back({"/absent", cause.what()});
    }
  };
  if (input.starts_with(kMagic)) {
    for (size_t at = 0, end = 0; at != std::string_view::npos; at = end) {
      end = input.find(kMagic, at + 1);
      keep(journal_of, input.substr(at, end - at));
    }
  } else {
    const auto log = dossier::memory_bytes(std::string(input));
    dossier::scan_log(dossier::pieces_of(*log), [&](std::string_view record) {
      keep([](std::string_view text) { return dossier::load_state_record(text, "/absent/log"); }, record);
    });
  }
  read.attempts = dossier::form_attempts(read.processes);
  infer_kills(read);
  return read;
}

void expect_no_escape(const std::string& output) {
  if (output.find('\x1b') != std::string::npos) std::abort();
}

// Any one view costs about as much as loading and judging, so an input gets only one. Its mutants get the others.
void show(const report::Report& report, std::string_view input, size_t lot) {
  const auto status = [&] { return report::Status(report, report.attempt().last_seen + dossier::kSecond); };
  switch (lot % 32) {
    case 0:
    case 1:
      return expect_no_escape(render_json(report));
    case 2:
      return expect_no_escape(render_html(report));
    case 3:
      for (const auto& table : report::record_tables(report.job(), *report.attempt().processes[0], kRecordsShown)) {
        expect_no_escape(table_text(table, ""));
      }
      return;
    case 4:
      return expect_no_escape(status_text(status()));
    case 5:
      return expect_no_escape(status_json(status()));
    case 6:
      return expect_no_escape(status_metrics(status()));
    case 7:
      render_perfetto(report, kMostProcesses);
      return;
    case 8:
      (input.starts_with(kMagic) ? dossier::masked_journal(std::string(input))
                                 : dossier::masked_state_record(std::string(input.substr(0, input.find('\n')))));
      return;
    default:
      return expect_no_escape(render_text(report));
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const size_t lot = std::hash<std::string_view>()(input);
  const dossier::Dossier read = load(input, lot);
  symbols::Symbolizer symbolizer;
  for (const dossier::Attempt& attempt : read.attempts) {
    const diagnosis::Diagnosis found = diagnosis::diagnose({attempt, symbolizer});
    show({read, found}, input, lot);
  }
  return 0;
}

// One byte more or less would shift all of a journal's records, so most changes are made in place.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  std::minstd_rand random(seed);
  if (!input.starts_with(kMagic) || size < sizeof(format::Header) || random() % 32 == 0) {
    return LLVMFuzzerMutate(data, size, most);
  }
  const auto any_field = [&] { return random() % (size / 4 - 1) * 4; };
  const auto in_header = [&](size_t at) { return at - input.rfind(kMagic, at) < sizeof(format::Header); };
  size_t at = any_field();
  // Headers are a good part of a small job, and mostly padding.
  for (int tries = 0; tries < 3 && in_header(at); ++tries) at = any_field();

  const size_t width = random() % 2 == 0 ? 4 : 8;
  const uint64_t sign = uint64_t{1} << (8 * width - 1);
  uint64_t value = 0;
  std::memcpy(&value, data + at, width);
  const uint64_t choices[] = {0,    random() % 16, value + 1, value - 1, value ^ 1U << random() % 16,
                              sign, sign - 1,      ~0UL};
  if (random() % 2 == 0) {
    std::memcpy(data + at, &choices[random() % std::size(choices)], width);
  } else {
    LLVMFuzzerMutate(data + at, width, width);
  }
  return size;
}

// The reader allocates often. To see where, run a failed input again with ASAN_OPTIONS=malloc_context_size=30.
extern "C" const char* __asan_default_options() { return "malloc_context_size=0:quarantine_size_mb=8"; }  // NOLINT
