"""One of PyTorch's own kernels reads from an odd address."""

import torch
from support import Overstated

storage = torch.zeros(1 << 20, device="cuda")
odd = torch.as_tensor(Overstated(storage.data_ptr() + 2), device="cuda")[:4096]
busy = torch.cuda.Stream()
torch.cuda._sleep(1000)
storage[:4096].cumsum(0).sum().item()
with torch.cuda.stream(busy):
    torch.cuda._sleep(200_000_000)
odd.sum().item()  # [fault]
