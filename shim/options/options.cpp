#include "options/options.h"

#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "options/environment.h"
#include "options/masking.h"
#include "safe/files.h"
#include "safe/writer.h"

namespace ncclguard::options {
namespace {

using settings::kTable;

// The job may rewrite its environment at any time, so texts are copied.
char g_texts[settings::kCount][settings::kLongestText + 2];

settings::Value parse(settings::Index index) {
  return settings::parse(kTable[index], variable(kTable[index].variable));
}

uint64_t number(settings::Index index) { return parse(index).value_or(settings::parse(kTable[index], "").value_or(0)); }

std::string_view text(settings::Index index) {
  safe::Writer copy(g_texts[index]);
  return (copy << (parse(index) ? variable(kTable[index].variable) : "")).view();
}

void load_grace(Options& options) {
  const bool chosen = !variable(kTable[settings::kGRACE].variable).empty() && parse(settings::kGRACE);
  options.grace_ns = !chosen && started_with_errors_tolerated() ? settings::kForever : number(settings::kGRACE);
  if (options.grace_ns == settings::kForever) options.chosen[settings::kGRACE] = "forever";
  options.keeps_status_zero = chosen && options.grace_ns == settings::kForever;
}

void check(std::string_view name, std::string_view value, void (*report)(std::string_view)) {
  constexpr size_t kShown = 64;
  const auto* setting =
      std::find_if(kTable.begin(), kTable.end(), [&](const settings::Setting& row) { return name == row.variable; });
  value = settings::trim(value);
  if (setting != kTable.end() && settings::parse(*setting, value)) return;

  safe::Buffer<256> message;
  message << safe::Printable{name, kShown};
  if (setting == kTable.end()) {
    message << " is not a setting, and is ignored";
  } else if (value.size() > settings::kLongestText) {
    message << " is longer than " << settings::kLongestText << " bytes; using the default";
  } else {
    char shown[kShown + 1];
    message << '=' << safe::Printable{mask(value, shown), kShown} << " is not valid (expected " << setting->values
            << "); using " << (*setting->fallback != '\0' ? setting->fallback : "the default");
  }
  report(message.view());
}

}  // namespace

bool disabled() { return getauxval(AT_SECURE) != 0 || number(settings::kDISABLE) != 0; }

bool started_disabled() {
  static std::atomic<int> known{-1};
  if (known < 0) known = disabled();
  return known != 0;
}

void load() {
  remember_start();
  Options& options = g_options;
  const bool group_reads = number(settings::kMODE) != 0;
  options.log = static_cast<Log>(number(settings::kLOG));
  for (size_t index = 0; index < settings::kCount; ++index)
    options.chosen[index] = text(static_cast<settings::Index>(index));
  options.dir = options.chosen[settings::kDIR];
  options.local_dir = options.chosen[settings::kLOCAL_DIR];
  options.keep_bytes = number(settings::kKEEP);
  options.file_mode = group_reads ? 0640 : 0600;
  options.folder_mode = group_reads ? 0750 : 0700;
  options.job = options.chosen[settings::kJOB];
  options.node = options.chosen[settings::kNODE];
  options.tags = static_cast<format::TagMode>(number(settings::kTAGS));
  options.canary = static_cast<format::CanaryMode>(number(settings::kCANARY));
  options.on_abort = number(settings::kON_ABORT);
  load_grace(options);
  options.salvage_timeout_ns = number(settings::kSALVAGE_TIMEOUT);
  options.handler = options.chosen[settings::kHANDLER];
  options.handler_timeout_ns = number(settings::kHANDLER_TIMEOUT);
  options.notify_signal = static_cast<int>(number(settings::kNOTIFY));
  options.stall_ns = number(settings::kSTALL);
  options.autopsy = number(settings::kAUTOPSY) != 0;
}

void find_mistakes(void (*report)(std::string_view message)) {
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view assignment = *entry;
    const size_t equals = assignment.find('=');
    // These two are no settings. One is what a handler is given, and a handler may start a job.
    if (assignment.starts_with("NCCLGUARD_EVENT=") || assignment.starts_with("NCCLGUARD_RUN=")) continue;
    if (!assignment.starts_with("NCCLGUARD_")) continue;
    if (equals != std::string_view::npos) check({*entry, equals}, *entry + equals + 1, report);
  }
}

void warn(std::string_view message) {
  constexpr size_t kLongest = 1000;
  safe::Buffer<kLongest + 24> line;
  char shown[kLongest + 1];
  line << "ncclguard: " << safe::Printable{mask(message, shown), kLongest} << '\n';
  print(line.view());
}

void print(std::string_view lines) {
  if (g_options.log != Log::kOff) safe::write_stderr(lines);
}

}  // namespace ncclguard::options
