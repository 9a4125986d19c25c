// The phrases that the plain-text lines are made of. Signal-safe.
#pragma once

#include "ncclguard/format.h"
#include "safe/writer.h"

namespace ncclguard::publish {

// Such as ", from train.py:88 in step"; nothing where the site has no frame to show.
void write_site(safe::Writer& out, format::Site site);

// These two end with the site.
void write_launch(safe::Writer& out, const format::Launch& launch);
void write_collective(safe::Writer& out, const format::Collective& collective);

void write_breach(safe::Writer& out, const format::Breach& breach);
void write_cuda_error(safe::Writer& out, int code);
void write_nccl_error(safe::Writer& out, int code);

}  // namespace ncclguard::publish
