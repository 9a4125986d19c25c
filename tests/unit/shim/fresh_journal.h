// A fixture with an empty journal in memory, and ways to fill it.
#pragma once

#include <gtest/gtest.h>

#include <string_view>

#include "journal/journal.h"
#include "journal/mapping.h"

namespace ncclguard {

class FreshJournal : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(journal::g_header != nullptr || journal::map_memory());
    journal::detach();
  }

  template <class Record>
  static Record& add(const Record& value) {
    return *journal::claim<Record>() = value;
  }

  template <class Record>
  static uint64_t append(Record value) {
    journal::append(value);
    return value.seq;
  }

  static format::Site python_site(std::string_view file, uint64_t line, format::Site caller = 0) {
    add(format::Frame{format::FrameKind::kPython, caller, journal::intern(file), journal::intern("step"), line});
    return static_cast<format::Site>(journal::section<format::Frame>().claimed);
  }
};

}  // namespace ncclguard
