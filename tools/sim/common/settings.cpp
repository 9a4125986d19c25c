#include "common/settings.h"

#include <pthread.h>
#include <unistd.h>

#include <charconv>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <list>

namespace sim {
namespace {

constexpr int kUsageStatus = 2;

[[noreturn]] void refuse(const char* what, std::string_view text) {
  std::fprintf(stderr, "simulated CUDA: %s: \"%.*s\"\n", what, static_cast<int>(text.size()), text.data());
  _exit(kUsageStatus);
}

long number(std::string_view text) {
  long value = 0;
  auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc{} || end != text.end()) refuse("a setting needs a number", text);
  return value;
}

std::string_view take_until(std::string_view& text, char separator) {
  std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), head.size() + 1));
  return head;
}

// Returns whether the rule is for this process.
bool parse(std::string_view fields, Injection& rule) {
  bool applies = true;
  while (!fields.empty()) {
    std::string_view key = take_until(fields, '=');
    std::string_view value = take_until(fields, key == "text" ? '\0' : ',');
    if (key == "call" || key == "kernel") {
      rule.trigger = key == "call" ? Trigger::kCall : Trigger::kKernel;
      rule.subject = value;
    } else if (key == "transport") {
      rule.trigger = Trigger::kTransport;
    } else if (key == "nth") {
      rule.nth = number(value);
    } else if (key == "code") {
      rule.hang = value == "hang";
      rule.code = rule.hang ? 0 : static_cast<int>(number(value));
    } else if (key == "rank") {
      applies = number(value) == setting("RANK", 0);
    } else if (key == "text") {
      rule.text = value;
    } else {
      refuse("CUDASIM_INJECT has an unknown key", key);
    }
  }
  return applies;
}

std::list<Injection>* read_rules() {
  auto* rules = new std::list<Injection>;
  const char* variable = std::getenv("CUDASIM_INJECT");
  for (std::string_view text = variable ? variable : ""; !text.empty();) {
    if (!parse(take_until(text, ';'), rules->emplace_back())) rules->pop_back();
  }
  return rules;
}

}  // namespace

long setting(const char* name, long fallback) {
  const char* text = std::getenv(name);
  return text && *text ? number(text) : fallback;
}

const Injection* injected(Trigger trigger, std::string_view subject) {
  static std::list<Injection>& rules = *read_rules();
  const Injection* fired = nullptr;
  for (Injection& rule : rules) {
    if (rule.trigger != trigger) continue;
    if (trigger == Trigger::kKernel ? subject.find(rule.subject) == subject.npos : subject != rule.subject) continue;
    if (++rule.seen == rule.nth || rule.nth == 0) fired = &rule;
  }
  return fired;
}

void hang_forever() {
  for (;;) pause();
}

void start_thread(const char* name, void (*body)(void*), void* argument) {
  struct Start {
    const char* name;
    void (*body)(void*);
    void* argument;
  };
  auto enter = [](void* opaque) -> void* {
    Start start = *static_cast<Start*>(opaque);
    delete static_cast<Start*>(opaque);
    pthread_setname_np(pthread_self(), start.name);
    start.body(start.argument);
    return nullptr;
  };
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  if (pthread_create(&thread, nullptr, enter, new Start{name, body, argument})) refuse("cannot start thread", name);
  pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace sim
