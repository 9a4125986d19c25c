"""train.py under torch.multiprocessing: spawned.py never|before|after RANKS CULPRIT [FLAG]"""

import sys

from train import worker

if __name__ == "__main__":
    import torch.multiprocessing

    torch.multiprocessing.spawn(worker, args=(sys.argv[1], sys.argv[2:]), nprocs=int(sys.argv[2]))
