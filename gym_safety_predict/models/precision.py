"""Training in bfloat16 where the hardware has it. Elsewhere it is emulated, and slower."""

import functools

import torch


@functools.cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies bfloat16 matrices natively."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def mixed_precision(device: torch.device) -> torch.autocast:
    """A context in which convolutions and matrix products use bfloat16, if that is faster."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))
