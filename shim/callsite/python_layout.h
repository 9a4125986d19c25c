// Where CPython keeps what a stack walk needs, on 64-bit builds. A minor version's layout is frozen with its first
// release candidate. The numbers are offsetof() over each version's own headers.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

namespace ncclguard::callsite::python {

// Offset 0 is a real one for some fields, so a field that a version lacks reads kAbsent.
inline constexpr uint16_t kAbsent = UINT16_MAX;

// The start of a PyThreadState in every version.
struct ThreadLinks {
  uintptr_t previous;
  uintptr_t next;
  uintptr_t interpreter;
};

enum class LineFormat : uint8_t { kSteps, kRanges, kLocations };  // 3.9; 3.10; 3.11 and later

struct ObjectLayout {
  uint16_t type;
  uint16_t length;  // of a str or bytes; from 3.11 on also of a code object, in instructions
  uint16_t type_name;
  uint16_t type_basic_size;
  uint16_t type_dealloc;
  uint16_t bytes_data;
  uint16_t string_state;
};

// A free-threaded build's object header also holds the owning thread, a lock and a second reference count.
inline constexpr ObjectLayout kGil{8, 16, 24, 32, 48, 32, 32};
inline constexpr ObjectLayout kNoGil{24, 32, 40, 48, 64, 48, 48};

struct ThreadLayout {
  uint16_t frame;
  uint16_t cframe_frame;  // where present, `frame` leads to a _PyCFrame, which holds the frame here
  uint16_t pthread;
};

struct FrameLayout {
  uint16_t previous;
  uint16_t code;
  uint16_t instruction;  // a pointer into the bytecode; before 3.11 an int that counts from the first instruction
  uint16_t owner;
  uint16_t copy = kAbsent;  // which of CodeLayout::copies the instruction is in

  // Up to the end of the last of these fields.
  [[nodiscard]] constexpr size_t bytes() const {
    const auto end = [](uint16_t offset, size_t size) { return offset == kAbsent ? 0 : offset + size; };
    return std::max({end(previous, 8), end(code, 8), end(instruction, 8), end(owner, 1), end(copy, 4)});
  }
};

struct CodeLayout {
  uint16_t size;  // from 3.11 on, the instructions start here
  uint16_t file;
  uint16_t name;
  uint16_t first_line;
  uint16_t lines;
  uint16_t first_traceable;
  uint16_t version;
  uint16_t copies = kAbsent;  // leads to an array of pointers to the threads' own copies of the bytecode
};

struct StringLayout {
  uint16_t ascii_data;
  uint16_t other_data;
  uint16_t width_shift = 2;  // the state has three bits of width here, then the bits for compact and for ASCII
};

struct Layout {
  int minor;
  ObjectLayout object;
  LineFormat line_format;
  ThreadLayout thread;
  FrameLayout frame;
  CodeLayout code;
  StringLayout string;
};

// clang-format off
inline constexpr std::array<Layout, 10> kLayouts{{
    {9,  kGil,   LineFormat::kSteps,     {24, kAbsent, 176}, {24, 32, 104, kAbsent}, {176, 104, 112, 40, 120, kAbsent, kAbsent}, {48, 72}},
    {10, kGil,   LineFormat::kRanges,    {24, kAbsent, 176}, {24, 32, 96, kAbsent},  {176, 104, 112, 40, 120, kAbsent, kAbsent}, {48, 72}},
    {11, kGil,   LineFormat::kLocations, {56, 8, 152},       {48, 32, 56, kAbsent},  {184, 112, 120, 72, 136, 168, kAbsent},     {48, 72}},
    {12, kGil,   LineFormat::kLocations, {56, 0, 136},       {8, 0, 56, 70},         {192, 112, 120, 68, 136, 176, 92},          {40, 56}},
    {13, kGil,   LineFormat::kLocations, {72, kAbsent, 152}, {8, 0, 56, 70},         {200, 112, 120, 68, 136, 184, 92},          {40, 56}},
    {14, kGil,   LineFormat::kLocations, {72, kAbsent, 152}, {8, 0, 56, 74},         {208, 112, 120, 68, 136, 192, 92},          {40, 56}},
    {15, kGil,   LineFormat::kLocations, {72, kAbsent, 176}, {8, 0, 56, 74},         {208, 112, 120, 68, 136, 192, 92},          {40, 56}},
    {13, kNoGil, LineFormat::kLocations, {72, kAbsent, 152}, {8, 0, 56, 70},         {216, 128, 136, 84, 152, 200, 108},         {56, 72}},
    {14, kNoGil, LineFormat::kLocations, {72, kAbsent, 152}, {8, 0, 56, 78, 72},     {232, 128, 136, 84, 152, 208, 108, 224},    {56, 72, 8}},
    {15, kNoGil, LineFormat::kLocations, {72, kAbsent, 176}, {8, 0, 56, 78, 72},     {232, 128, 136, 84, 152, 208, 108, 224},    {56, 72, 8}},
}};
// clang-format on

struct ExceptionLayout {
  size_t handled;  // in a thread's state, its innermost _PyErr_StackItem
  size_t item_value;
  size_t item_previous;
  size_t arguments;  // this and the next four are an exception's
  size_t traceback;
  size_t context;
  size_t cause;
  size_t suppress_context;
  size_t own_fields;  // those that a built-in subclass adds start here
  size_t entry_next;  // these four are a traceback's
  size_t entry_frame;
  size_t entry_instruction;
  size_t entry_line;
  size_t frame_data;  // from 3.11 on, leads from a frame object to what FrameLayout describes
  size_t tuple_items;
  size_t type_str;
  size_t type_flags;
  size_t type_base;
};

// These follow from the size of an object's header, and from two versions that added fields.
constexpr ExceptionLayout exception_layout(const Layout& layout) {
  const size_t head = layout.object.length;
  const bool from_3_11 = layout.line_format == LineFormat::kLocations;
  const size_t traceback = head + (from_3_11 ? 24 : 16);
  return {.handled = layout.thread.pthread - 32U,
          .item_value = from_3_11 ? 0U : 8U,
          .item_previous = from_3_11 ? 8U : 24U,
          .arguments = head + 8,
          .traceback = traceback,
          .context = traceback + 8,
          .cause = traceback + 16,
          .suppress_context = traceback + 24,
          .own_fields = traceback + 32,
          .entry_next = head,
          .entry_frame = head + 8,
          .entry_instruction = head + 16,
          .entry_line = head + 20,
          .frame_data = from_3_11 ? head + 8 : kAbsent,
          .tuple_items = head + (layout.minor >= 14 ? 16 : 8),
          .type_str = head + 120,
          .type_flags = head + 152,
          .type_base = head + 240};
}

// A type's tp_init lies this many words behind its ob_type, in every build.
inline constexpr size_t kTypeToInit = 36;

// Frames with this owner or a higher one mark an entry into the interpreter, and run no Python code.
inline constexpr uint8_t kFirstEntryOwner = 3;
// From 3.14 on, a frame's reference to its code has flags in its low bits.
inline constexpr int kFirstWithReferenceFlags = 14;
inline constexpr uintptr_t kReferenceFlags = 3;
// The array of a code object's copies starts with its length.
inline constexpr size_t kFirstCopy = 8;

inline constexpr size_t kLongestFrame =
    std::ranges::max(kLayouts, {}, [](const Layout& layout) { return layout.frame.bytes(); }).frame.bytes();

}  // namespace ncclguard::callsite::python
