// The report as one offline page: the verdict, then the pictures.
#include <fmt/format.h>

#include "report/html/markup.h"
#include "report/html/style.h"
#include "report/printable.h"

namespace ncclguard::report {
namespace html {

std::string escape(std::string_view raw) {
  constexpr size_t kLongestText = 2000;
  std::string text;
  for (const char c : printable(raw, kLongestText)) {
    const bool is_markup = c == '<' || c == '>' || c == '&' || c == '"' || c == '\'';
    text += is_markup ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return text;
}

std::string with_stack(std::string_view title, const std::optional<SourceSite>& site) {
  if (!site || site->stack.size() < 2) return escape(title);
  std::string frames;
  for (const SourceLine& frame : site->stack) frames += fmt::format("<li>{}</li>", escape(site_phrase(frame)));
  return fmt::format(R"(<details class="stack"><summary>{}</summary><ol>{}</ol></details>)", escape(title), frames);
}

}  // namespace html

namespace {

using html::escape;

constexpr size_t kMostCandidates = 32;
constexpr size_t kMostOtherFindings = 20;

std::string definitions(const Lines& lines) {
  std::string list = "<dl>\n";
  for (const Line& line : lines) {
    list += fmt::format("<dt>{}</dt><dd>{}</dd>\n", escape(line.label), escape(line.text));
  }
  return list + "</dl>\n";
}

std::string evidence(const Description& finding) {
  const bool has_stack = finding.site && finding.site->stack.size() > 1;
  return definitions(finding_lines(finding, kMostCandidates)) +
         (has_stack ? html::with_stack("The whole stack, innermost first", finding.site) : "");
}

std::string other_findings(const Report& report) {
  std::string items;
  size_t count = 0;
  for (const Description& finding : report.findings) {
    if (is_verdict(report, finding) || ++count > kMostOtherFindings) continue;
    const char* role = is_symptom(finding)                        ? "symptom"
                       : finding.standing == Standing::kRecovered ? "recovered"
                                                                  : "also";
    items += fmt::format("<details><summary>{}: {}</summary>{}</details>\n", role, escape(headline(finding)),
                         evidence(finding));
  }
  if (count > kMostOtherFindings) items += fmt::format("<p>{} more are in the JSON.</p>\n", count - kMostOtherFindings);
  return items.empty() ? items : "<section id=\"findings\"><h2>Other findings</h2>\n" + items + "</section>\n";
}

}  // namespace

std::string render_html(const Report& report) {
  const Description& verdict = report.verdict;
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>ncclguard: {kind} in job {job}</title>
<style>{style}</style></head><body>
<section id="verdict" class="{kind}"><h1>{headline}</h1>
{lines}</section>
{lateness}{ranks}{streams}{others}<section id="run"><h2>This run</h2>
{run}</section>
</body></html>
)",
                     fmt::arg("kind", name(verdict.kind)), fmt::arg("job", escape(report.attempt().job)),
                     fmt::arg("style", html::kStyle), fmt::arg("headline", escape(headline(verdict))),
                     fmt::arg("lines", evidence(verdict)), fmt::arg("ranks", html::ranks_section(report)),
                     fmt::arg("lateness", html::lateness_section(report)),
                     fmt::arg("streams", html::streams_section(report)), fmt::arg("others", other_findings(report)),
                     fmt::arg("run", definitions(run_lines(report))));
}

}  // namespace ncclguard::report
