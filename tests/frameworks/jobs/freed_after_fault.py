"""After a fault, frees memory for which PyTorch records an event, and orders two streams. Then salvages."""

import torch

import ncclguard


def used_on_side_stream():
    tensor = torch.ones(4).cuda()
    tensor.record_stream(torch.cuda.Stream())
    return tensor


def pinned():
    tensor = torch.ones(4).pin_memory()
    copies.append(tensor.cuda(non_blocking=True))
    return tensor


def await_event():
    event = torch.Event()
    event.record()
    event.synchronize()


def error_of(call):
    try:
        call()
    except RuntimeError as error:
        return str(error).splitlines()[0]
    return "none"


ncclguard.enable_salvage()
weights, index, copies = torch.arange(4.0).view(2, 2).cuda(), torch.tensor([99]).cuda(), []
held = [make() for make in (pinned, used_on_side_stream) for _ in range(2)]
held += [pinned().untyped_storage(), used_on_side_stream().untyped_storage()]
resharded = used_on_side_stream()
prefetched = torch.cuda.Stream().record_event()
print(error_of(lambda: weights[index, index].cpu()))
held.clear()
resharded.untyped_storage().resize_(0)  # as FSDP1 does
torch.cuda.current_stream().wait_event(prefetched)  # as FSDP2's state_dict() may
for later in (weights.cpu, torch.cuda.Event().record, await_event, torch.cuda.synchronize):
    print(error_of(later))
print(ncclguard.salvage(weights).tolist())
