"""Command-line options that the examples share."""

import argparse
import sys
from pathlib import Path

import torch

import torch_ext


def positive_int(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected 1 or more, got {text}")
    return int(text)


def writable_file(text: str) -> Path:
    """So that a result is not lost after the training that made it."""
    path = Path(text).expanduser()
    try:
        is_new = not path.exists()
        path.open("ab").close()
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot write {path}: {error.strerror}") from None
    if is_new:
        path.resolve().unlink(missing_ok=True)
    return path


def add_run_options(parser: argparse.ArgumentParser, graph_formats: str) -> None:
    parser.add_argument(
        "--graph", type=Path, metavar="FILE", help=f"{graph_formats} (default: generate one)"
    )
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: the GPU, if any")
    parser.add_argument("--seed", type=int, default=0)


def parsed(parser: argparse.ArgumentParser) -> argparse.Namespace:
    arguments = parser.parse_args()
    if abs(arguments.seed) > 2**63:
        parser.error("--seed must fit in 64 bits")
    files = arguments.graph, arguments.save
    if all(path and path.exists() for path in files) and Path.samefile(*files):
        parser.error("--save would overwrite the file of --graph")
    return arguments


def chosen_device(arguments: argparse.Namespace) -> torch.device:
    has_gpu = torch.cuda.is_available() and torch_ext.built_with_cuda()
    if torch.cuda.is_available() and not has_gpu:
        print(
            "There is a GPU, but torch_ext was built without CUDA; `python -m torch_ext` says why."
        )
    if arguments.device == "cuda" and not has_gpu:
        sys.exit("error: --device cuda: there is no GPU to use")
    return torch.device(arguments.device or ("cuda" if has_gpu else "cpu"))
