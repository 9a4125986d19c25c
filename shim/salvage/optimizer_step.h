// How far the GPU got with the launches that a PyTorch optimizer's step() made. Their call stacks tell them apart.
#pragma once

namespace ncclguard::salvage {

// From the least to the most alarming, after the first.
enum class OptimizerStep { kNotObserved, kFinished, kNotStarted, kPartial };

// Reads the live journal.
OptimizerStep optimizer_step();

}  // namespace ncclguard::salvage
