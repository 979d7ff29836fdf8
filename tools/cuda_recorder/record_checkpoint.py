"""Save a small checkpoint from PyTorch's CUDA build: a GPU tensor and the GPU's random state.

./with-stub PYTHON record_checkpoint.py checkpoint.pt
"""

import sys

import torch

if __name__ == "__main__":
    torch.manual_seed(1234)
    torch.rand(3, device="cuda")
    state = {"weight": torch.arange(3.0).cuda(1), "rng": torch.cuda.get_rng_state()}
    torch.save(state, sys.argv[1])
