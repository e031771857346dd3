"""Reading and writing a network's weights as a safetensors file."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn


def write_weights(network: nn.Module, path: Path) -> None:
    """Write the `state_dict` of `network`, on any device, to the file `path`."""
    path.write_bytes(save({name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}))


def read_weights(path: Path) -> dict[str, Tensor]:
    """Return the `state_dict` in the file `path`, on the CPU.

    Raises:
        OSError: If the file cannot be read.
        ValueError: If it is not a valid safetensors file.
    """
    try:
        return load(path.read_bytes())
    except SafetensorError as error:
        raise ValueError(str(error)) from None
