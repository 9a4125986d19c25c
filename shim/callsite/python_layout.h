// Where CPython keeps what a stack walk needs, on 64-bit builds with a GIL. A minor version's layout is frozen with
// its first release candidate. The numbers are offsetof() over each version's own headers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace ncclguard::callsite::python {

// Offset 0 is a real one for some fields, so a field that a version lacks reads kAbsent.
inline constexpr uint16_t kAbsent = UINT16_MAX;

inline constexpr size_t kObjectType = 8;
inline constexpr size_t kObjectLength = 16;  // of a str or bytes
inline constexpr size_t kTypeName = 24;
inline constexpr size_t kTypeBasicSize = 32;
inline constexpr size_t kTypeDealloc = 48;
inline constexpr size_t kBytesData = 32;
inline constexpr size_t kStringState = 32;

// The start of a PyThreadState in every version.
struct ThreadLinks {
  uintptr_t previous;
  uintptr_t next;
  uintptr_t interpreter;
};

enum class LineFormat : uint8_t { kSteps, kRanges, kLocations };  // 3.9; 3.10; 3.11 and later

struct ThreadLayout {
  uint16_t frame;
  uint16_t cframe_frame;  // where present, `frame` leads to a _PyCFrame, which holds the frame here
  uint16_t pthread;
};

struct FrameLayout {
  uint16_t previous;
  uint16_t code;
  uint16_t instruction;  // a pointer into the code object; before 3.11 an int that counts from the first instruction
  uint16_t owner;
};

struct CodeLayout {
  uint16_t size;  // from 3.11 on, the instructions start here
  uint16_t file;
  uint16_t name;
  uint16_t first_line;
  uint16_t lines;
  uint16_t first_traceable;
  uint16_t version;
};

struct StringLayout {
  uint16_t ascii_data;
  uint16_t other_data;
};

struct Layout {
  int minor;
  LineFormat line_format;
  ThreadLayout thread;
  FrameLayout frame;
  CodeLayout code;
  StringLayout string;
};

// clang-format off
inline constexpr std::array<Layout, 6> kLayouts{{
    {9,  LineFormat::kSteps,     {24, kAbsent, 176}, {24, 32, 104, kAbsent}, {176, 104, 112, 40, 120, kAbsent, kAbsent}, {48, 72}},
    {10, LineFormat::kRanges,    {24, kAbsent, 176}, {24, 32, 96, kAbsent},  {176, 104, 112, 40, 120, kAbsent, kAbsent}, {48, 72}},
    {11, LineFormat::kLocations, {56, 8, 152},       {48, 32, 56, kAbsent},  {184, 112, 120, 72, 136, 168, kAbsent},     {48, 72}},
    {12, LineFormat::kLocations, {56, 0, 136},       {8, 0, 56, 70},         {192, 112, 120, 68, 136, 176, 92},          {40, 56}},
    {13, LineFormat::kLocations, {72, kAbsent, 152}, {8, 0, 56, 70},         {200, 112, 120, 68, 136, 184, 92},          {40, 56}},
    {14, LineFormat::kLocations, {72, kAbsent, 152}, {8, 0, 56, 74},         {208, 112, 120, 68, 136, 192, 92},          {40, 56}},
}};
// clang-format on

// Frames with this owner or a higher one mark an entry into the interpreter, and run no Python code.
inline constexpr uint8_t kFirstEntryOwner = 3;
// 3.14 keeps flags in the low bits of a frame's reference to its code.
inline constexpr int kFirstWithReferenceFlags = 14;
inline constexpr uintptr_t kReferenceFlags = 3;

}  // namespace ncclguard::callsite::python
