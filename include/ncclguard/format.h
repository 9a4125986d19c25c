// The on-disk records: all that the shim and the reader share.
#pragma once

#include "ncclguard/format/collectives.h"
#include "ncclguard/format/errors.h"
#include "ncclguard/format/facts.h"
#include "ncclguard/format/frames.h"
#include "ncclguard/format/gpu_faults.h"
#include "ncclguard/format/graphs.h"
#include "ncclguard/format/incidents.h"
#include "ncclguard/format/layout.h"
#include "ncclguard/format/process.h"
#include "ncclguard/format/steps.h"
#include "ncclguard/format/work.h"
