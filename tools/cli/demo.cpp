#include <dlfcn.h>
#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

#include "cli/launch.h"
#include "cli/outcome.h"
#include "cli/verb.h"
#include "report/printable.h"
#include "report/report.h"
#include "symbols/symbolizer.h"

namespace ncclguard::cli {
namespace {

constexpr unsigned kLongestProbeSeconds = 60;

// Asked in a child, so that this process never holds the driver.
bool has_gpu() {
  const pid_t child = fork();
  if (child == 0) {
    alarm(kLongestProbeSeconds);
    void* driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (driver == nullptr) _exit(EXIT_FAILURE);
    const auto init = reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"));
    const auto count_devices = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDeviceGetCount"));
    int devices = 0;
    const bool found =
        init != nullptr && count_devices != nullptr && init(0) == 0 && count_devices(&devices) == 0 && devices > 0;
    _exit(found ? EXIT_SUCCESS : EXIT_FAILURE);
  }
  int status = 0;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

int run_demo(const Arguments& arguments) {
  const bool on_gpu = !arguments.has("simulator") && has_gpu();
  const std::string program = companion("demo", !on_gpu);
  const char* place = on_gpu                       ? "on the GPU"
                      : arguments.has("simulator") ? "on the simulator"
                                                   : "on the simulator, as no GPU was found";
  print(fmt::format("Running {}/ncclguard/examples/device_fault.cu {}.\nOne of its kernels writes out of bounds.\n\n",
                    report::printable(library_folder()), place));
  setenv("NCCLGUARD_JOB", "demo", 1);
  preload_shim();
  const Ended ended = supervise({program}, {STDOUT_FILENO, STDERR_FILENO});
  OwnRuns own = read_own_runs(ended);
  if (own.attempts.empty()) throw Refusal("the example left no dossier; its output above may say why");
  symbols::Symbolizer symbolizer(library_folder());
  const diagnosis::Diagnosis found = diagnose_command(own, ended, symbolizer);
  print("\nAnd this is what `ncclguard report` says:\n\n" + report::render_text({own.dossier, found}));
  return found.verdict.kind == diagnosis::Kind::kDeviceFault ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace

Verb demo_verb() {
  return {.name = "demo",
          .summary = "Run a failing example under the shim and print its report",
          .flags = {{"simulator", "", "Use the simulator even where there is a GPU."}},
          .run = run_demo};
}

}  // namespace ncclguard::cli
