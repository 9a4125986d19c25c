// Python exceptions.
#include "report/wording/wording.h"

namespace ncclguard::report {
namespace {

using format::Exception;

constexpr size_t kMostCauses = 3;

std::string exception_phrase(const Process& process, const Exception& exception) {
  const std::string text = first_line(process.text(exception.message));
  return fmt::format("{}{}{}", process.text(exception.type), text.empty() ? "" : ": ", text);
}

Details exception_details(const Process& process, const Exception& exception, const std::string& key) {
  return {{key + ".type", process.text(exception.type)}, {key + ".message", process.text(exception.message)}};
}

std::string place_suffix(const Job& job, const Process& process, const Exception& exception) {
  const std::optional<SourceSite> site = job.site(process, exception.site);
  return site ? ", at " + brief(*site) : "";
}

std::string with_place(const Job& job, const Process& process, const Exception& exception) {
  return exception_phrase(process, exception) + place_suffix(job, process, exception);
}

void note_causes(const Job& job, const Process& process, const Exception& exception, Description& out) {
  out.add(exception_details(process, exception, "exception"));
  size_t count = 0;
  for (const Exception* it = cause_of(process, exception); it != nullptr; it = cause_of(process, *it), ++count) {
    out.add(exception_details(process, *it, fmt::format("causes.{}", count)));
    if (count < kMostCauses)
      out.line(has(*it, format::kOnlyContext) ? "handling" : "caused by", with_place(job, process, *it));
  }
}

}  // namespace

void note_exception(const Job& job, const HostFailure& failure, Description& out) {
  if (failure.exception == nullptr) return out.line("then", "it " + end_phrase(*failure.process));
  out.add(exception_details(*failure.process, *failure.exception, "exception"));
  out.line("raised", fmt::format("{}{}", failure.process->text(failure.exception->type),
                                 place_suffix(job, *failure.process, *failure.exception)));
}

void note_last_exception(const Job& job, const Process& process, Description& out) {
  const Exception* last = last_exception(process);
  const auto ended_a_thread = std::find_if(process.exceptions.rbegin(), process.exceptions.rend(),
                                           [](const Exception& it) { return has(it, format::kEndedThread); });
  if (ended_a_thread != process.exceptions.rend())
    out.line("exception", "one of its threads had died of " + with_place(job, process, *ended_a_thread));
  if (last == nullptr || has(*last, format::kEndedThread)) return;
  out.line("exception", fmt::format("{} {}", has(*last, format::kBeingHandled) ? "it was handling" : "it had met",
                                    with_place(job, process, *last)));
}

void describe(const Job& job, const PythonException& found, Description& out) {
  const Process& process = *found.failure->process;
  const Exception& exception = *found.failure->exception;
  out.summary = exception_phrase(process, exception);
  if (const Exception* member = cause_of(process, exception);
      member != nullptr && process.text(exception.type).ends_with("ExceptionGroup"))
    out.summary += ", the first: " + exception_phrase(process, *member);
  note_site(job, process, "raised", exception.site, out);
  note_causes(job, process, exception, out);
  const End end = end_of(process);
  const bool hangs = end != End::kFailed && end != End::kFinished && process.main_thread &&
                     process.main_thread->time > exception.time + kSecond;
  if (hangs) out.line("then", "its clean-up hung at " + site_line(job, process, standing_site(process)));
  if (!hangs && !has(exception, format::kUncaught))
    out.line("then", "the program caught it, and the process " + end_phrase(process));
  out.next = "start from that line; the JSON and `ncclguard dump` have the whole traceback";
}

}  // namespace ncclguard::report
