// Verdict: host_crash. An exception that nobody catches ends a program which has yet to touch the GPU.
#include <stdexcept>

// NOLINTNEXTLINE(bugprone-exception-escape): the escape is the example.
int main() {
  throw std::runtime_error("the vocabulary file is empty");  // [throw]
}
