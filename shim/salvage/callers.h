// Which part of PyTorch has made the call that this thread is in. Each answer costs a walk of the stack.
#pragma once

namespace ncclguard::salvage {

bool is_called_by_caching_allocator();
bool is_called_by_torch_module();

// True too for a few other calls, such as those of a torch.Event.
bool may_be_freeing_tensor();

}  // namespace ncclguard::salvage
