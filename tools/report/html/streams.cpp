// Each stream's last operations, in time up to the fault, and what was queued behind them.
#include <fmt/format.h>

#include "report/html/markup.h"
#include "report/timeline.h"
#include "report/words.h"

namespace ncclguard::report::html {
namespace {

constexpr size_t kMostProcesses = 2;
constexpr size_t kMostLanes = 12;
constexpr size_t kFinishedShown = 16;
constexpr size_t kUnfinishedShown = 33;

// In pixels. Time runs from kLeft to kNow; the queue follows.
constexpr int kLeft = 110;
constexpr int kNow = 830;
constexpr int kWidth = 1110;
constexpr int kLaneHeight = 28;
constexpr int kQueueStep = 7;
constexpr int kLetterWidth = 6;

// Keeps the busiest lanes, and of each the operations around its frontier. Returns how many lanes went.
size_t trim(Timeline& timeline) {
  auto& lanes = timeline.lanes;
  std::erase_if(lanes, [](const Lane& lane) { return lane.spans.empty(); });
  ranges::stable_sort(lanes, [](const Lane& a, const Lane& b) { return a.spans.back().end > b.spans.back().end; });
  const size_t left_out = lanes.size() - std::min(lanes.size(), kMostLanes);
  lanes.resize(lanes.size() - left_out);
  for (Lane& lane : lanes) {
    auto& spans = lane.spans;
    const auto finished = static_cast<size_t>(
        ranges::count_if(spans, [](const Span& span) { return span.progress == Progress::kFinished; }));
    spans.resize(std::min(spans.size(), finished + kUnfinishedShown));
    spans.erase(spans.begin(), spans.begin() + static_cast<ptrdiff_t>(finished - std::min(finished, kFinishedShown)));
  }
  return left_out;
}

class Picture {
 public:
  Picture(const Report& report, const Process& process)
      : report_(report), process_(process), timeline_(make_timeline(process)), left_out_(trim(timeline_)) {}

  std::string html() const {
    if (timeline_.lanes.empty()) return {};
    std::string html =
        fmt::format("<h3>{} on {}</h3>\n", rank_phrase(report_.attempt().rank_of(process_)), escape(process_.node()));
    html += svg();
    if (left_out_ != 0) html += fmt::format("<p>Not shown: {}.</p>\n", counted(left_out_, "more stream"));
    for (const Lane& lane : timeline_.lanes) html += listing(lane);
    return html;
  }

 private:
  const char* style(const Span& span) const {
    const Blame blame = blame_of(report_.verdict, process_, span);
    if (blame != Blame::kNone) return blame == Blame::kCulprit ? "culprit" : "candidate";
    if (span.progress == Progress::kFinished) return "finished";
    return span.progress == Progress::kFrontier ? "pending" : "queued";
  }

  std::string label(const Lane& lane) const { return stream_label(process_, lane.stream->id); }

  std::string box(const Span& span, double x, double width, int y) const {
    const std::string title = span_title(process_, span);
    const std::string_view look = style(span);
    std::string svg = fmt::format(
        R"(<rect class="{}" x="{:.1f}" y="{}" width="{:.1f}" height="{}"><title>launch {}: {} ({})</title></rect>)",
        look, x, y, std::max(width - 1, 2.0), kLaneHeight - 6, span.launch->ordinal, escape(title),
        name(span.progress));
    const auto letters = static_cast<size_t>(width / kLetterWidth);
    if (letters < 6) return svg;
    const size_t scope = title.substr(0, title.find('<')).rfind("::");
    const std::string bare = scope == std::string::npos ? title : title.substr(scope + 2);
    return svg + fmt::format(R"(<text{} x="{:.1f}" y="{}">{}</text>)", look.starts_with('c') ? " class=\"light\"" : "",
                             x + 3, y + kLaneHeight / 2 + 1,
                             bare.size() < letters ? escape(bare) : escape(bare.substr(0, letters - 2)) + "&#8230;");
  }

  // The axis covers what is shown of the stream that ran last.
  std::string svg() const {
    const std::vector<Span>& newest = timeline_.lanes.front().spans;
    const Nanos begin = newest.front().begin;
    const Nanos end = std::max(newest.back().end, begin + 1);
    const auto x = [&](Nanos time) {
      const double share = static_cast<double>(std::clamp(time, begin, end) - begin) / static_cast<double>(end - begin);
      return kLeft + share * (kNow - kLeft);
    };
    const int bottom = static_cast<int>(timeline_.lanes.size()) * kLaneHeight;
    std::string svg =
        fmt::format(R"(<div class="wide"><svg class="timeline" width="{}" height="{}">)", kWidth, bottom + kLaneHeight);
    int y = 0;
    for (const Lane& lane : timeline_.lanes) {
      svg += fmt::format(R"(<text x="0" y="{}">{}</text>)", y + kLaneHeight / 2 + 1, label(lane));
      int queue = kNow;
      for (const Span& span : lane.spans) {
        if (span.progress == Progress::kQueued) {
          svg += box(span, queue += kQueueStep, kQueueStep, y);
        } else if (span.end >= begin) {
          svg += box(span, x(span.begin), x(span.end) - x(span.begin), y);
        }
      }
      y += kLaneHeight;
    }
    return svg + fmt::format(R"(<line x1="{0}" x2="{0}" y1="0" y2="{1}"/>
<text class="axis" x="{2}" y="{3}">{4} earlier</text><text class="axis" x="{0}" y="{3}" text-anchor="end">{5}</text>
<text class="axis" x="{6}" y="{3}">queued, in order</text></svg></div>
)",
                             kNow, bottom, kLeft, bottom + kLaneHeight / 2,
                             duration_phrase(static_cast<int64_t>(end - begin)),
                             end < timeline_.end ? "the last operation" : ending(), kNow + kQueueStep);
  }

  const char* ending() const {
    const auto failed = [](const format::Context& context) { return context.error != 0; };
    return ranges::any_of(process_.contexts, failed) ? "the error" : "the last record";
  }

  std::string listing(const Lane& lane) const {
    std::string rows;
    for (const Span& span : lane.spans) {
      rows += fmt::format(R"(<tr><td>{}</td><td class="{}">{}</td><td>{}</td><td>{}</td></tr>)", span.launch->ordinal,
                          style(span), name(span.progress), escape(span_title(process_, span)),
                          with_stack(site_line(report_.job(), process_, span.launch->site),
                                     report_.job().site(process_, span.launch->site)));
    }
    return fmt::format(R"(<details><summary>{}: launches {} to {} of {}</summary><table class="launches">
<tr><th>launch</th><th>state</th><th>operation</th><th>from</th></tr>{}</table></details>
)",
                       label(lane), lane.spans.front().launch->ordinal, lane.spans.back().launch->ordinal,
                       lane.stream->submitted, rows);
  }

  const Report& report_;
  const Process& process_;
  Timeline timeline_;
  size_t left_out_;
};

}  // namespace

std::string streams_section(const Report& report) {
  std::string pictures;
  for (const Process* process : most_telling(report.attempt(), report.verdict, kMostProcesses)) {
    pictures += Picture(report, *process).html();
  }
  if (pictures.empty()) return {};
  return R"(<section id="streams"><h2>Streams</h2>
<p class="key"><span><b class="culprit"></b>the culprit</span> <span><b class="candidate"></b>a candidate</span>
<span><b class="finished"></b>finished</span> <span><b class="pending"></b>first unfinished</span>
<span><b class="queued"></b>queued</span></p>
<p>Times come from polls, not from the GPU: operations that one poll found finished share its interval.</p>
)" + pictures +
         "</section>\n";
}

}  // namespace ncclguard::report::html
