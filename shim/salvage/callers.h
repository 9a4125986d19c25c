// Which part of PyTorch has made the call that this thread is in. Each answer costs a walk of the stack.
#pragma once

namespace ncclguard::salvage {

bool is_called_by_caching_allocator();
bool is_called_by_tensor_destructor();
bool is_called_by_torch_module();

}  // namespace ncclguard::salvage
