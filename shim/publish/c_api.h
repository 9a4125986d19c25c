// What the program has given the shim through the C API. None of it arms the shim: a launcher that used it before
// forking its workers would leave them unwatched.
#pragma once

#include <cstdint>

#include "incident/event.h"

namespace ncclguard::publish {

using ProgramCallback = void (*)(const char* event, const char* folder, void* user);

bool annotate(const char* key, const char* value);
bool set_callback(ProgramCallback callback, void* user);

// The rest is signal-safe.

// Once the shim is armed: moves earlier annotations into the journal.
void record_annotations();

// Has the callback run for each event, on its own thread.
void request_callback(incident::Events events);
void wait_for_callback(uint64_t timeout);

// For the child of a fork, which has not registered any callback itself.
void forget_callback();

}  // namespace ncclguard::publish
