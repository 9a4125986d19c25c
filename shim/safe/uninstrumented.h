#pragma once

// For a function that a sanitizer's runtime calls while it starts, or that reads across variables and their red zones.
#define NCCLGUARD_UNINSTRUMENTED __attribute__((no_sanitize("address", "thread", "undefined")))
