// Every state has a sign as well as a colour.
#pragma once

namespace ncclguard::report::html {

inline constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --ink: #1c2230; --dim: #5b6475; --paper: #fff; --panel: #f4f6fa; --rule: #d8dde6;
  --done: #cfe3f3; --wait: #f7d27e; --bad: #c4281c; --odd: #7a3fb0; --idle: #e6e8ec; }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8f0; --dim: #9aa4b6; --paper: #14171d; --panel: #1e232c;
  --rule: #343b48; --done: #27465f; --wait: #7a5a12; --bad: #e0503f; --odd: #9a62d0; --idle: #2a2f39; } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 1120px;
  margin: 0 auto; padding: 20px; }
h1 { font-size: 21px; margin: 0 0 12px; overflow-wrap: anywhere; }
h2 { font-size: 17px; margin: 30px 0 6px; padding-bottom: 4px; border-bottom: 1px solid var(--rule); }
h3 { font-size: 15px; margin: 16px 0 6px; }
p { color: var(--dim); margin: 6px 0; }
#verdict { background: var(--panel); border-left: 5px solid var(--bad); padding: 16px 18px; }
#verdict.none { border-color: var(--done); }
#verdict.unknown { border-color: var(--wait); }
dl { display: grid; grid-template-columns: 6.5em minmax(0, 1fr); gap: 3px 10px; margin: 6px 0; }
dt { color: var(--dim); }
dd { margin: 0; overflow-wrap: anywhere; }
summary { cursor: pointer; overflow-wrap: anywhere; margin: 4px 0; }
.wide { overflow-x: auto; }
table { border-spacing: 2px; font-size: 13px; }
th { font-weight: 400; color: var(--dim); text-align: left; padding: 0 6px; }
.calls thead th + th { writing-mode: vertical-rl; rotate: 180deg; padding: 4px 0; }
.calls tbody th { color: var(--ink); min-width: 10em; max-width: 22em; }
.calls td, .key b { min-width: 24px; height: 22px; text-align: center; border-radius: 3px; }
.calls .cause th { color: var(--bad); font-weight: 700; }
.key span { margin-right: 14px; white-space: nowrap; }
.key b { display: inline-block; margin-right: 5px; font-weight: 400; vertical-align: middle; }
.finished { background: var(--done); fill: var(--done); }
.pending { background: var(--wait); fill: var(--wait); }
.differs { background: var(--odd); fill: var(--odd); color: #fff; }
.uncalled, .queued { background: var(--idle); fill: var(--idle); }
.unseen { outline: 1px dashed var(--dim); outline-offset: -2px; fill: none; }
.culprit { background: var(--bad); fill: var(--bad); color: #fff; }
.candidate { background: var(--odd); fill: var(--odd); color: #fff; }
.key :is(.finished, .pending, .uncalled, .queued) { color: var(--ink); }
svg { display: block; margin: 8px 0; }
svg text { font-size: 11px; fill: var(--ink); pointer-events: none; }
svg .light { fill: #fff; }
svg .axis { fill: var(--dim); }
svg .unseen { outline: none; stroke: var(--dim); stroke-width: .5; }
svg .ring { fill: none; stroke: var(--bad); stroke-width: 2; }
svg line { stroke: var(--bad); stroke-dasharray: 4 3; }
svg .grid { stroke: var(--rule); }
svg polyline { fill: none; stroke: var(--dim); stroke-width: 1.2; opacity: .55; }
svg polyline.slow { stroke: var(--bad); stroke-width: 2.5; opacity: 1; }
svg text.slow { fill: var(--bad); font-weight: 700; }
.launches td { padding: 1px 8px; overflow-wrap: anywhere; }
.launches td:is(:first-child, :nth-child(2)) { white-space: nowrap; }
)";

}  // namespace ncclguard::report::html
