#include "diagnosis/health/survey.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <set>

#include "diagnosis/health/facts.h"
#include "diagnosis/words.h"

namespace ncclguard::diagnosis {
namespace {

using dossier::Process;

// Each rank derives its algorithms, channels and transports from these by itself.
constexpr std::string_view kMustAgree[] = {"NCCL_ALGO",         "NCCL_BUFFSIZE",       "NCCL_COLLNET_ENABLE",
                                           "NCCL_CUMEM_ENABLE", "NCCL_IB_DISABLE",     "NCCL_LL128_BUFFSIZE",
                                           "NCCL_LL_BUFFSIZE",  "NCCL_MAX_CTAS",       "NCCL_MAX_NCHANNELS",
                                           "NCCL_MIN_CTAS",     "NCCL_MIN_NCHANNELS",  "NCCL_NET",
                                           "NCCL_NTHREADS",     "NCCL_NVLS_ENABLE",    "NCCL_P2P_NET_CHUNKSIZE",
                                           "NCCL_PROTO",        "NCCL_RUNTIME_CONNECT"};
constexpr std::string_view kPerRank[] = {"CUDA_VISIBLE_DEVICES", "NCCL_DEBUG", "NCCL_DEBUG_SUBSYS", "NCCL_HOSTID"};

template <class Names>
bool among(const Names& names, std::string_view name) {
  return std::find(std::begin(names), std::end(names), name) != std::end(names);
}

// `value` is empty for a process in which it was not observed; those take no part.
std::optional<Difference> compare(const dossier::Attempt& attempt, Difference difference,
                                  const std::function<std::string(const Process&)>& value) {
  std::map<std::string, std::vector<Place>> by_value;
  size_t observed = 0;
  for (const Process* process : attempt.processes) {
    std::string each = value(*process);
    if (each.empty()) continue;
    by_value[std::move(each)].push_back({attempt.rank_of(*process), process});
    ++observed;
  }
  if (by_value.size() < 2) return std::nullopt;
  std::vector<std::pair<std::string, std::vector<Place>>> sides(by_value.begin(), by_value.end());
  std::stable_sort(sides.begin(), sides.end(), [](auto& a, auto& b) { return a.second.size() > b.second.size(); });

  constexpr size_t kShownSides = 3;
  const size_t voters = std::max(observed, attempt.processes.size() + attempt.missing_ranks.size());
  const bool majority = sides.front().second.size() * 2 > voters;
  difference.text = difference.what + " is ";
  for (size_t index = 0; index < sides.size(); ++index) {
    const auto& [each, places] = sides[index];
    if (index != 0 && majority) difference.odd.insert(difference.odd.end(), places.begin(), places.end());
    if (index >= kShownSides) continue;
    difference.text += fmt::format("{}{} on {}", index == 0 ? "" : "; ", each, ranks_phrase(ranks({.where = places})));
  }
  if (sides.size() > kShownSides) difference.text += "; and " + counted(sides.size() - kShownSides, "more value");
  return difference;
}

std::vector<Difference> find_differences(const dossier::Attempt& attempt) {
  std::vector<Difference> found;
  const auto add = [&](Topic topic, std::string_view what, bool must_agree, const auto& value) {
    auto difference = compare(attempt, {.topic = topic, .what = std::string(what), .must_agree = must_agree}, value);
    if (difference) found.push_back(std::move(*difference));
  };
  const auto fact_of = [](std::string_view key) {
    return [key](const Process& process) { return std::string(fact_text(process, key)); };
  };
  add(Topic::kNccl, "NCCL", true, nccl_version);
  add(Topic::kCuda, "the driver", false, fact_of(fact::kDriverRelease));
  add(Topic::kTorch, "PyTorch", false, fact_of(fact::kTorchVersion));

  std::set<std::string_view> names;
  for (const Process* process : attempt.processes) {
    for (const NamedFact& each : facts_under(*process, fact::kSetting)) names.insert(each.name);
  }
  for (const std::string_view name : names) {
    if (among(kPerRank, name)) continue;
    // Programs often set these just before their first communicator, so a rank that has none may not have yet.
    add(Topic::kSettings, name, among(kMustAgree, name), [name](const Process& process) {
      if (fact_text(process, fact::kSettingsRead).empty() || process.communicators.empty()) return std::string();
      const std::string_view value = setting(process, name);
      return std::string(value.empty() ? "unset" : value);
    });
  }
  std::stable_partition(found.begin(), found.end(), [](const Difference& each) { return each.must_agree; });
  return found;
}

}  // namespace

Survey::Survey(const dossier::Attempt& attempt) : attempt_(attempt), differences_(find_differences(attempt)) {
  for (const auto* processes : {&attempt.processes, &attempt.bystanders}) {
    for (const Process* process : *processes) {
      std::set<std::string> gpus;
      for (const format::Context& context : process->contexts) gpus.insert(dossier::gpu_uuid(context));
      for (const std::string& gpu : gpus) ++users_[gpu];
    }
  }
  for (const Process* process : attempt.processes) {
    const Place place{attempt.rank_of(*process), process};
    const Items own = check(place, process->last_seen(), colleagues(place));
    for (const Topic topic : all_topics()) {
      if (own[topic].rating != Rating::kSuspect) continue;
      Suspects& suspects = suspects_[topic];
      if (suspects.ranks.empty()) suspects.first = own[topic];
      suspects.ranks.push_back(place.rank);
    }
  }
}

size_t Survey::colleagues(const Place& place) const {
  const format::Context* gpu = gpu_of(place);
  const auto users = gpu != nullptr ? users_.find(dossier::gpu_uuid(*gpu)) : users_.end();
  return users != users_.end() ? users->second : 1;
}

Items Survey::items(const Place& place, format::Nanos moment) const {
  Items items = check(place, moment, colleagues(place));
  for (const auto& [topic, suspects] : suspects_) {
    Item& item = items[topic];
    if (item.rating != Rating::kSuspect) {
      item = suspects.first;
      item.text = fmt::format("on {}: {}", ranks_phrase(suspects.ranks), item.text);
    } else if (attempt_.processes.size() > 1) {
      const bool all = suspects.ranks.size() == attempt_.processes.size() && attempt_.missing_ranks.empty();
      item.text += fmt::format(" (on {})", all ? "all ranks" : ranks_phrase(suspects.ranks));
    }
  }
  for (const Difference& difference : differences_) {
    Item& item = items[difference.topic];
    if (!difference.must_agree || item.rating == Rating::kSuspect) continue;
    item = {Rating::kSuspect, difference.text, fmt::format("make {} the same on every rank", difference.what)};
  }
  return items;
}

void Survey::add_to(Finding& finding, const Items& items) const {
  std::vector<std::string_view> unseen;
  for (const Topic topic : all_topics()) {
    const Item& item = items[topic];
    finding.details.push_back({fmt::format("checklist.{}.status", key(topic)), std::string(name(item.rating))});
    finding.details.push_back({fmt::format("checklist.{}.text", key(topic)), item.text});
    if (item.rating == Rating::kNotObserved && item.text.empty()) {
      unseen.push_back(label(topic));
    } else {
      finding.evidence.push_back({std::string(label(topic)), fmt::format("{}: {}", name(item.rating), item.text)});
    }
  }
  if (!unseen.empty())
    finding.evidence.push_back({"the rest", fmt::format("not observed: {}", fmt::join(unseen, ", "))});

  constexpr size_t kShownDifferences = 3;
  for (size_t index = 0; index < differences_.size(); ++index) {
    const Difference& difference = differences_[index];
    finding.details.push_back({fmt::format("differences.{}", index), difference.text});
    const bool shown = items[difference.topic].text == difference.text;
    if (index < kShownDifferences && !shown) finding.evidence.push_back({"differs", difference.text});
  }
}

}  // namespace ncclguard::diagnosis
