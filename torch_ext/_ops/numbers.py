from typing import Any


def plain_number(value: Any) -> Any:
    """A NumPy scalar as a Python one. Torch's functions take both, but `torch.ops` does not."""
    return value.item() if type(value).__module__ == "numpy" else value
