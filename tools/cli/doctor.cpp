#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>

#include "analysis/facts.h"
#include "cli/doctor_probe.h"
#include "cli/verb.h"
#include "report/checklist.h"
#include "report/description.h"
#include "report/printable.h"
#include "symbols/symbolizer.h"

namespace ncclguard::cli {
namespace {

using diagnosis::Kind;
using diagnosis::Topic;
using report::Rating;

constexpr int kDefaultSeconds = 120;
constexpr int kMostTimeouts = 3;  // then the node is known to be bad, and the rest is not worth the wait

// Under MPS one client's fault ends the work of all the others.
bool mps_is_running() {
  const char* folder = std::getenv("CUDA_MPS_PIPE_DIRECTORY");
  return access(fmt::format("{}/control", folder != nullptr ? folder : "/tmp/nvidia-mps").c_str(), F_OK) == 0;
}

class Doctor {
 public:
  Doctor(bool simulated, std::chrono::seconds limit) : probe_(simulated, limit) {}

  int examine() {
    const std::vector<std::string> sound = check_each_gpu();
    check_pairs(sound);
    if (!sound.empty()) check_planted_fault(sound.front());
    if (failures_ != 0) {
      print(fmt::format("\n{} failed. The output and dossiers are in {}\n",
                        failures_ == 1 ? "One check" : "Several checks", report::printable(probe_.keep_files())));
      return diagnosis::kFound;
    }
    print(suspects_ == 0 ? "\nEvery check that was made passed.\n" : "\nNo check failed, but see what is suspect.\n");
    return suspects_ == 0 ? diagnosis::kNothingFound : diagnosis::kInconclusive;
  }

 private:
  static void line(std::string_view rating, std::string_view label, std::string_view text) {
    std::string row = fmt::format("  {:<13}{:<11}{}", rating, label, report::printable(text));
    print(row.erase(row.find_last_not_of(' ') + 1) + "\n");
  }

  void fail(std::string_view label, std::string_view text) {
    ++failures_;
    line("FAILED", label, text);
  }

  report::Description verdict_on(const ProbeRun& run) {
    if (run.dossier.attempts.empty()) return {{}, "the shim left no dossier"};
    return report::describe_verdict(diagnosis::diagnose({run.dossier.attempts.back(), symbolizer_}));
  }

  void show_facts(const ProbeRun& run, bool of_gpu) {
    if (run.dossier.processes.empty()) return;
    const dossier::Process& process = run.dossier.processes.front();
    for (const auto& [topic, key, label] : report::kTopics) {
      if (topic == Topic::kTorch || (topic >= Topic::kGpuMemory) != of_gpu) continue;
      const report::Item item = report::check(topic, {0, &process}, process.last_seen());
      suspects_ += item.rating == Rating::kSuspect ? 1 : 0;
      line(name(item.rating), label, item.text);
      if (!item.remedy.empty()) line("", "", item.remedy);
    }
  }

  bool judge(std::string_view label, std::string_view success, const ProbeRun& run) {
    timeouts_ += run.timed_out ? 1 : 0;
    const report::Description verdict = verdict_on(run);
    const bool explained = !run.timed_out && verdict.standing <= diagnosis::Standing::kDamage;
    if (run.failure.empty() && !explained) {
      line(name(Rating::kOk), label, success);
      return true;
    }
    fail(label, run.failure.empty() ? "the sums are right, but the shim found this:" : run.failure);
    if (explained) line("", "", fmt::format("{}: {}", name(verdict.kind), verdict.summary));
    return false;
  }

  bool given_up(std::string_view label) const {
    if (timeouts_ >= kMostTimeouts) line(name(Rating::kNotObserved), label, "left out after too many time-outs");
    return timeouts_ >= kMostTimeouts;
  }

  // Returns the ordinals of those that passed.
  std::vector<std::string> check_each_gpu() {
    const ProbeRun listing = probe_.run({"list"});
    const std::vector<std::string_view> gpus = diagnosis::split(listing.output, '\n');
    print("host\n");
    if (!listing.failure.empty() || gpus.empty()) {
      show_facts(listing, false);
      fail("GPUs", listing.failure.empty() ? "none was found" : listing.failure);
      return {};
    }
    std::vector<std::string> sound;
    for (size_t index = 0; index < gpus.size() && !given_up("other GPUs"); ++index) {
      const std::string ordinal = std::to_string(index);
      const ProbeRun run = probe_.run({"reduce", ordinal});
      if (index == 0) show_facts(run, false);
      const auto& processes = run.dossier.processes;
      const bool known = !processes.empty() && !processes.front().contexts.empty();
      print(fmt::format("GPU {}: {}{}\n", ordinal, report::printable(gpus[index]),
                        known ? ", " + dossier::gpu_uuid(processes.front().contexts.front()) : ""));
      show_facts(run, true);
      if (judge("all-reduce", "every element is right", run)) sound.push_back(ordinal);
    }
    return sound;
  }

  void check_pairs(const std::vector<std::string>& gpus) {
    if (gpus.size() < 2) return;
    print("pairs\n");
    for (size_t first = 0; first < gpus.size(); ++first) {
      for (size_t second = first + 1; second < gpus.size(); ++second) {
        if (given_up("the rest")) return;
        judge(fmt::format("{} and {}", gpus[first], gpus[second]), "every element of an all-reduce is right",
              probe_.run({"reduce", gpus[first], gpus[second]}));
      }
    }
  }

  void check_planted_fault(const std::string& gpu) {
    constexpr std::string_view kLabel = "fault";
    print("shim\n");
    if (mps_is_running())
      return line(name(Rating::kNotObserved), kLabel, "left out: under MPS it would end other jobs");
    const ProbeRun run = probe_.run({"fault", gpu});
    if (!run.failure.empty()) return fail(kLabel, run.failure);
    const report::Description verdict = verdict_on(run);
    if (verdict.kind != Kind::kDeviceFault || verdict.kernel.find("planted_fault") == std::string::npos) {
      return fail(kLabel, fmt::format("the planted fault was not named; {}: {}", name(verdict.kind), verdict.summary));
    }
    line(name(Rating::kOk), kLabel,
         fmt::format("named {} on GPU {} ({})", verdict.kernel, gpu, name(verdict.confidence)));
  }

  ProbeRunner probe_;
  symbols::Symbolizer symbolizer_;
  int failures_ = 0;
  int suspects_ = 0;
  int timeouts_ = 0;
};

int run_doctor(const Arguments& arguments) {
  const int seconds = arguments.number("timeout", kDefaultSeconds);
  if (seconds == 0) throw Refusal("--timeout must be at least 1");
  Doctor doctor(arguments.has("simulator"), std::chrono::seconds(seconds));
  if (arguments.has("simulator")) print("These GPUs are simulated.\n");
  return doctor.examine();
}

}  // namespace

Verb doctor_verb() {
  return {
      .name = "doctor",
      .summary = "Check this node before a job: its facts, all-reduces, and a planted fault",
      .flags = {{"timeout", "SECONDS", fmt::format("How long each check may take; {} by default.", kDefaultSeconds)},
                {"simulator", "", "Check the simulator's GPUs instead."}},
      .run = run_doctor};
}

}  // namespace ncclguard::cli
