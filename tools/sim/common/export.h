#pragma once

// Exports `symbol` as another name of a function that has no name in C, such as an instance of a template.
#define SIM_EXPORT_AS(symbol, ...)                                                                           \
  extern "C" {                                                                                               \
  static void (*resolve_##symbol())() { return reinterpret_cast<void (*)()>(__VA_ARGS__); }                  \
  void export_##symbol() __asm__(#symbol) __attribute__((ifunc("resolve_" #symbol), visibility("default"))); \
  }
