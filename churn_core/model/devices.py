"""Choosing between the CPU and a GPU, and getting arrays onto it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from churn_core.errors import UserError


def choose_device(name: str, *, training: bool = False) -> torch.device:
    """`auto` trains on a GPU if there is one. It serves on the CPU, where small batches cost least."""
    if name == "cuda" and not torch.cuda.is_available():
        raise UserError("DEVICE is cuda, but PyTorch sees no CUDA device. Use cpu or auto.")
    if name == "cpu" or (name == "auto" and not (training and torch.cuda.is_available())):
        return torch.device("cpu")
    # TensorFloat-32 keeps three digits, too few for a GPU's risks to match the CPU's.
    torch.backends.cudnn.allow_tf32 = False
    return torch.device("cuda")


def upload(arrays: Sequence[NDArray[Any]], device: torch.device) -> list[Tensor]:
    """Several arrays in one transfer, since each transfer has a fixed cost that dwarfs a batch's size."""
    starts = np.cumsum([0, *(-(-array.nbytes // 8) * 8 for array in arrays)]).tolist()
    packed = np.empty(starts[-1], np.uint8)
    for start, array in zip(starts, arrays, strict=False):
        packed[start : start + array.nbytes] = array.ravel().view(np.uint8)
    uploaded = torch.from_numpy(packed).to(device)
    return [
        uploaded[start : start + array.nbytes].view(getattr(torch, array.dtype.name)).view(array.shape)
        for start, array in zip(starts, arrays, strict=False)
    ]
