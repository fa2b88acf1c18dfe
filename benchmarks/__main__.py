"""Times torch_ext beside its peers, after checking every result."""

import argparse
import importlib
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch

from benchmarks import report
from benchmarks.attention import attention_cases, attention_layer_cases
from benchmarks.changing import changing_cases
from benchmarks.csr import csr_cases
from benchmarks.custom_op import custom_op_cases
from benchmarks.harness import Case, Harness, add_device_option
from benchmarks.host import host_cases
from benchmarks.layers import layer_cases
from benchmarks.lookup import lookup_cases
from benchmarks.offsets import offset_cases
from benchmarks.peers import Setting, has_package
from benchmarks.points import point_cases
from benchmarks.scatter import scatter_cases
from benchmarks.search import search_cases
from benchmarks.segment import segment_cases, softmax_cases
from benchmarks.sparse import sddmm_cases, spmm_cases
from benchmarks.streaming import all_finite_cases, all_true_cases, fill_cases


def cases_with_pyg(module: str, setting: Setting) -> Iterator[Case]:
    if has_package("torch_geometric"):
        yield from importlib.import_module(f"benchmarks.{module}").cases(setting)


SUITES: dict[str, Callable[[Setting], Iterator[Case]]] = {
    "fill": fill_cases,
    "all_true": all_true_cases,
    "all_finite": all_finite_cases,
    "search": search_cases,
    "lookup": lookup_cases,
    "csr": csr_cases,
    "offsets": offset_cases,
    "segment": segment_cases,
    "softmax": softmax_cases,
    "spmm": spmm_cases,
    "sddmm": sddmm_cases,
    "layers": layer_cases,
    "attention": attention_cases,
    "attention_layers": attention_layer_cases,
    "scatter": scatter_cases,
    "changing": changing_cases,
    "sampling": partial(cases_with_pyg, "sampling"),
    "points": point_cases,
    "schnet": partial(cases_with_pyg, "schnet"),
    "distributed": partial(cases_with_pyg, "distributed"),
    "host": host_cases,
    "custom_op": custom_op_cases,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add_device_option(parser)
    parser.add_argument("--only", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument(
        "--shrink",
        type=int,
        choices=range(13),
        metavar="BITS",
        help="divide the sizes by 2**BITS (default: 0 on a GPU, 4 on a CPU)",
    )
    parser.add_argument("--repeats", type=int, default=15, help="timed runs of each")
    parser.add_argument("--no-compile", action="store_true", help="skip torch.compile peers")
    parser.add_argument(
        "--graphs",
        nargs="+",
        type=Path,
        default=[],
        metavar="FILE",
        help="more graphs for the graph ops and layers: .npz with row and col",
    )
    parser.add_argument(
        "--molecules",
        type=Path,
        metavar="FILE",
        help="molecules in place of generated ones: .npz with ptr, z and pos",
    )
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results"), help="a folder")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=arguments.out).close()
    except OSError as error:
        parser.error(f"--out: cannot write to {arguments.out}: {error.strerror}")
    if arguments.shrink is None:
        arguments.shrink = 0 if arguments.device == "cuda" else 4
    return arguments


def main() -> None:
    arguments = parse_arguments()
    setting = Setting(
        torch.device(arguments.device),
        arguments.shrink,
        not arguments.no_compile,
        tuple(arguments.graphs),
        arguments.molecules,
    )
    harness = Harness(setting.device, arguments.repeats, copy_bytes=2**30 >> setting.shrink)
    machine = report.describe_machine(harness)
    print("; ".join(f"{name}: {value}" for name, value in machine.items()), report.HEADER, sep="\n")

    results = []
    for suite in arguments.only:
        torch.manual_seed(0)
        for case in SUITES[suite](setting):
            results.append(harness.measure(case))
            print(report.table_row(results[-1]), flush=True)

    stem = arguments.out / arguments.device
    report.write(results, machine, stem)
    print(*report.geometric_means(results, setting.on_gpu), sep="\n")
    missed = sum(result.misses() for result in results)
    print(f"{missed} of {len(results)} missed a target. Wrote {stem}.json, .md and .png")


if __name__ == "__main__":
    main()
