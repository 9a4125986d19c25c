// Random choices that a seed repeats with any standard library.
#pragma once

#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <numbers>
#include <random>

#include "dossier/process.h"

namespace ncclguard::testing {

inline constexpr int64_t kMillisecond = dossier::kSecond / 1000;

class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  uint64_t id() { return engine_() | 1; }
  int between(int least, int most) { return least + static_cast<int>(engine_() % (most - least + 1)); }
  bool one_in(int sides) { return between(1, sides) == 1; }
  double uniform(double least, double most) {
    return least + (most - least) * 0x1p-53 * static_cast<double>(engine_() >> 11);
  }
  double normal(double deviation) {
    return deviation * std::sqrt(-2 * std::log(1 - uniform(0, 1))) * std::cos(uniform(0, 2 * std::numbers::pi));
  }
  int64_t milliseconds(int least, int most) { return between(least, most) * kMillisecond; }

  template <class Choice>
  Choice among(std::initializer_list<Choice> choices) {
    return choices.begin()[between(0, static_cast<int>(choices.size()) - 1)];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace ncclguard::testing
