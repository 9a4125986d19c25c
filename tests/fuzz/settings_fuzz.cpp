// Settings and launchers' variables, from the environment to the values and the warnings.
// The input is a series of assignments with a NUL after each: one byte that picks the variable, then its value.
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "ncclguard/secrets.h"
#include "options/launcher.h"
#include "options/options.h"
#include "safe/names.h"
#include "safe/writer.h"

namespace {

using namespace ncclguard;

void require(bool condition) {
  if (!condition) abort();
}

std::vector<std::string> prefixes() {
  std::vector<std::string> all{"NCCLGUARD_", "RANK=",     "WORLD_SIZE=",   "LOCAL_RANK=",
                               "PMI_RANK=",  "PMI_SIZE=", "SLURM_PROCID=", "SLURM_STEP_NUM_TASKS="};
  for (const settings::Setting& setting : settings::kTable) all.push_back(std::string(setting.variable) + "=");
  return all;
}

void check_one_line(std::string_view text) {
  require(std::none_of(text.begin(), text.end(), [](unsigned char c) { return c < ' ' || c == 0x7f; }));
}

void check_options() {
  options::disabled();
  options::load();
  const options::Options& got = options::get();
  require(got.log <= options::Log::kOff && got.tags <= format::TagMode::kCollective);
  require(got.canary <= format::CanaryMode::kOff && got.on_abort <= settings::kPolicyAbort);
  require(got.stall_ns <= INT64_MAX && got.handler_timeout_ns <= INT64_MAX && got.keep_bytes <= INT64_MAX);
  require(got.notify_signal >= 0 && got.notify_signal <= SIGRTMAX && got.notify_signal != SIGKILL);
  require(got.dir.size() <= settings::kLongestText && got.handler.size() <= settings::kLongestText);
  options::find_mistakes(check_one_line);

  const options::Launcher launcher = options::read_launcher(false);
  require(launcher.rank >= -1 && (launcher.world_size < 0 || launcher.rank < launcher.world_size));
}

// The same bytes as a name from the job, on their way to a terminal.
void check_spelling(std::string_view text) {
  safe::Buffer<64> name;
  safe::write_function_name(name, text);
  safe::Buffer<256> out;
  check_one_line((out << safe::Printable{name.view()} << safe::Quoted{text, 40} << safe::ShellWord{text}).view());
}

// Masking changes bytes only into stars, and a cut shows nothing that the whole would hide.
void check_masking(std::string_view text) {
  for (const bool code : {false, true}) {
    std::string whole(text.size(), '\0');
    std::string half(text.size() / 2, '\0');
    secrets::mask({.text = text, .cut = !code, .code = code}, secrets::slice(text, 0, 32), whole);
    secrets::mask({.text = text, .cut = !code, .code = code}, secrets::slice(text, 0, 32), half);
    for (size_t at = 0; at < text.size(); ++at) require(whole[at] == text[at] || whole[at] == secrets::kMask);
    require(whole.starts_with(half));
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const std::vector<std::string> kPrefixes = prefixes();
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  std::vector<std::string> assignments;
  for (size_t at = 0; at < size;) {
    const size_t end = std::min(input.find('\0', at + 1), size);
    assignments.push_back(kPrefixes[data[at] % kPrefixes.size()] + std::string(input.substr(at + 1, end - at - 1)));
    at = end + 1;
  }
  std::vector<char*> environment(assignments.size() + 1);
  std::transform(assignments.begin(), assignments.end(), environment.begin(), [](auto& one) { return one.data(); });

  char** const own = std::exchange(environ, environment.data());
  check_options();
  environ = own;
  check_spelling(input);
  check_masking(input);
  return 0;
}
