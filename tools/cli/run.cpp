#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "analysis/process_end.h"
#include "cli/job_watcher.h"
#include "cli/launch.h"
#include "cli/outcome.h"
#include "cli/scheduler.h"
#include "cli/verb.h"
#include "ncclguard/settings.h"

namespace ncclguard::cli {
namespace {

// A switch's flag may stand alone, so that `--autopsy python train.py` works.
Flag flag_of(const settings::Setting& setting) {
  const bool is_switch = setting.type == settings::Type::kSwitch;
  const std::string fallback =
      *setting.fallback != '\0' && !is_switch ? fmt::format(", by default {}", setting.fallback) : "";
  return {.name = setting.flag,
          .value = setting.values,
          .help = fmt::format("{} ({}{})", setting.help, setting.variable, fallback),
          .alone = is_switch ? "1" : ""};
}

void apply_settings(const Arguments& arguments) {
  for (const settings::Setting& setting : settings::kTable) {
    if (!arguments.has(setting.flag)) continue;
    std::string value = arguments.get(setting.flag);
    if (!settings::parse(setting, value))
      throw Refusal(fmt::format("--{} takes {}, not '{}'", setting.flag, setting.values, value));
    // The job may change its directory before the shim arms.
    const std::string_view values = setting.values;
    if ((values == "FOLDER" && !value.empty()) || (values == "PROGRAM" && value.find('/') != std::string::npos)) {
      value = std::filesystem::absolute(value);
    }
    setenv(setting.variable, value.c_str(), 1);
  }
}

bool is_disabled() {
  const settings::Setting& disable = settings::kTable.at(settings::kDISABLE);
  const char* value = std::getenv(disable.variable);
  return value != nullptr && settings::parse(disable, value).value_or(0) != 0;
}

// Only a warning: the job may run in a container or on another node, where the handler does exist.
void check_handler() {
  const char* value = std::getenv(settings::kTable.at(settings::kHANDLER).variable);
  const std::string handler(settings::trim(value != nullptr ? value : ""));
  if (!handler.empty() && !is_program(handler))
    warn(fmt::format("the handler {} is not a program that can be run here", handler));
}

std::vector<Flag> report_flags() {
  return with_notifier_flags(
      {{"end-on-hang", "", "End the command once its hang is confirmed, after --stall seconds without progress."},
       {"exit-by-action", "",
        "If the command fails, exit with 81 for fix_code, 82 fix_config, 83 retry, 84 drain, 85 investigate."},
       {"termination-log", "FILE",
        std::string("Also write the verdict there. By default ") + kTerminationLog + ", if it exists."}});
}

// Empty where there is nothing to say.
std::string text_of(const report::Report& report, const Ended& ended) {
  const bool is_slow = !report.stragglers().empty();
  if (report.verdict.kind != diagnosis::Kind::kNone || (is_slow && ended.wait_status == 0)) return render_text(report);
  if (ended.wait_status == 0) return {};
  return fmt::format("unknown: the command {}, and nothing was found in its GPU processes; read its own output\n",
                     end_phrase(ended.wait_status));
}

// What is most wanted comes first: a request to end leaves only a few seconds.
void report_on(const Ended& ended, const Arguments& arguments, Notifier& notifier, diagnosis::Action& action) {
  OwnRuns own = read_own_runs(ended);
  if (own.attempts.empty()) {
    if (ended.wait_status == 0) return;
    return warn(fmt::format(
        "the command failed and left no dossier here; {}",
        is_disabled() ? "the shim was disabled"
                      : "a process writes one once it uses CUDA or NCCL, and a launcher must pass NCCLGUARD_RUN on"));
  }
  symbols::Symbolizer symbolizer(library_folder());
  const diagnosis::Diagnosis found = diagnose_command(own, ended, symbolizer);
  action = found.verdict.action;
  const report::Report report(own.dossier, found);
  const std::string text = text_of(report, ended);
  // The command may have succeeded after a restart, and then a scheduler must not be told that it failed.
  const dossier::Attempt& last = ended.wait_status != 0 ? *found.attempt : *own.with_gpu_use().back();
  if (report.verdict.kind != diagnosis::Kind::kNone && &last == found.attempt)
    write_termination_log(arguments.get("termination-log", kTerminationLog), arguments.has("termination-log"), text);
  std::fputs(text.c_str(), stderr);
  if (!notifier.is_wanted()) return;
  notifier.tell_of_others(own.dossier, own.with_gpu_use(), last, symbolizer);
  const diagnosis::Diagnosis outcome = &last == found.attempt ? found : diagnosis::diagnose({last, symbolizer});
  const report::Report last_report(own.dossier, outcome);
  report::Status status(last_report, wall_time_now());
  status.condition = report::Condition::kEnded;  // nobody will renew the metrics, whatever other nodes still do
  notifier.tell(status, true);
}

int end_like(int wait_status) {
  if (!WIFSIGNALED(wait_status)) return WEXITSTATUS(wait_status);
  const rlimit no_core{};  // this process's core would overwrite the job's
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(WTERMSIG(wait_status), SIG_DFL);
  std::raise(WTERMSIG(wait_status));
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, WTERMSIG(wait_status));
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  return diagnosis::kSignalStatusBase + WTERMSIG(wait_status);
}

int run_and_report(const Arguments& arguments) {
  constexpr int kTimedOut = 124;  // as timeout(1) has it
  Notifier notifier(arguments);
  JobWatcher watcher(notifier, arguments.has("end-on-hang"));
  const Shared<diagnosis::Action> action;
  Ended ended = supervise(arguments.operands, {STDERR_FILENO}, [&](const Ended& it) { return watcher.start(it); });
  watcher.stop();
  run_aside([&] { report_on(ended, arguments, notifier, *action); });
  if (watcher.has_ended_the_job()) ended.wait_status = W_EXITCODE(kTimedOut, 0);
  return ended.wait_status != 0 && arguments.has("exit-by-action") ? exit_status_for(*action)
                                                                   : end_like(ended.wait_status);
}

int run_command(const Arguments& arguments) {
  if (arguments.operands.empty()) throw Refusal("run needs a command: ncclguard run [flags] -- COMMAND");
  for (const Flag& flag : report_flags()) {
    if (arguments.has(flag.name) && !arguments.has("report"))
      throw Refusal(fmt::format("--{} needs --report", flag.name));
  }
  apply_settings(arguments);
  check_handler();
  preload_shim();
  if (!arguments.has("report")) become(arguments.operands);
  return run_and_report(arguments);
}

}  // namespace

Verb run_verb() {
  Verb verb{.name = "run",
            .summary = "Run a command under the shim",
            .flags = {{"report", "", "Wait for the command, and print the verdict if it fails."}},
            .operands = "COMMAND",
            .operands_help = "The job, as it would be started without ncclguard.",
            .takes_command = true,
            .run = run_command};
  for (const Flag& flag : report_flags()) verb.flags.push_back(flag);
  for (const settings::Setting& setting : settings::kTable) verb.flags.push_back(flag_of(setting));
  return verb;
}

}  // namespace ncclguard::cli
