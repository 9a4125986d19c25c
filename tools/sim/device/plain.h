// For clang-tidy, after builtins.h: drops the words that only translate.py understands.
#pragma once

#undef __global__
#undef __shared__
#define __global__
#define __shared__
