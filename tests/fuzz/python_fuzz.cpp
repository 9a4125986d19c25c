// What the shim parses of Python's: a code object's table of lines, and a worker's traceback in an exception's text.
#include <cstddef>
#include <cstdint>
#include <string>

#include "callsite/python_lines.h"
#include "health/worker_tracebacks.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ncclguard::callsite::python;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  for (const LineFormat format : {LineFormat::kSteps, LineFormat::kRanges, LineFormat::kLocations}) {
    line_at(format, input, 1, static_cast<int64_t>(size));
  }
  std::vector<Raised> chain{{.type = "ValueError", .message = std::string(input.substr(0, size / 2))},
                            {.type = "RemoteTraceback", .message = std::string(input)}};
  ncclguard::health::follow_into_workers(chain);
  return 0;
}
