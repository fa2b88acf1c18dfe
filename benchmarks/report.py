"""Results as JSON, a Markdown table and a plot."""

import dataclasses
import json
import platform
import statistics
from importlib import metadata
from pathlib import Path

import torch
from matplotlib.figure import Figure

from benchmarks.harness import Harness, Result

HEADER = (
    "| op | work | ours, µs | peers, µs | speed-up | target | of copy | scratch |\n"
    "|---|---|--:|---|--:|---|--:|--:|"
)
MEAN_TARGETS = {"search, many keys": 4.5, "spmm against cuSPARSE": 1.5}


def cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def describe_machine(harness: Harness) -> dict[str, str]:
    on_gpu = harness.device.type == "cuda"
    packages = {package.name: package.version for package in metadata.distributions()}
    return {
        "device": torch.cuda.get_device_name(harness.device) if on_gpu else "CPU",
        "cpu": f"{cpu_name()}, {torch.get_num_threads()} threads",
        "copy bandwidth": f"{harness.copy_bytes_per_us / 1e3:.0f} GB/s",
        "python": platform.python_version(),
        "torch": torch.__version__,
        "cuda": str(torch.version.cuda),
        **{
            name: packages[name]
            for name in packages
            if name.startswith(("cupy", "triton", "torch_geo", "torch-geo"))
        },
    }


def microseconds(time: float) -> str:
    return f"{time:,.1f}" if time < 100 else f"{time:,.0f}"


def table_row(result: Result) -> str:
    targets = [
        f"{target:.3g}"
        if peer == "fastest"
        else f"{target:.3g} of {peer} ({result.speedup(peer):.2f})"
        for peer, target in result.targets.items()
    ]
    if result.most_memory is not None:
        targets.append(f"{result.most_memory / 2**20:,.0f} MiB")
    cells = [
        result.group,
        result.name,
        microseconds(result.ours_us),
        ", ".join(f"{peer} {microseconds(time)}" for peer, time in result.peers_us.items()),
        f"{result.speedup():.2f}",
        ", ".join(targets) + (" **missed**" if result.misses() else ""),
        f"{result.copy_share:.0%}" if result.copy_share else "",
        ", ".join(
            f"{who} {size / 2**20:,.2f} MiB".strip()
            for who, size in {"": result.scratch_bytes, **result.peers_scratch_bytes}.items()
            if size
        ),
    ]
    return f"| {' | '.join(cells)} |"


def geometric_means(results: list[Result], on_gpu: bool) -> list[str]:
    groups: dict[str, list[float]] = {}
    for result in results:
        if "deterministic" in result.targets:
            name = f"{result.group}, against deterministic"
            groups.setdefault(name, []).append(result.speedup("deterministic"))
    for result in results:
        groups.setdefault(result.group, []).append(result.speedup())
    lines = []
    for group, speedups in groups.items():
        mean = statistics.geometric_mean(speedups)
        lines.append(f"- {group}: geometric mean {mean:.2f} over {len(speedups)}")
        if on_gpu and (target := MEAN_TARGETS.get(group)):
            lines[-1] += f", target {target}{' **missed**' * (mean < target)}"
    return lines


def plot(results: list[Result], title: str) -> Figure:
    figure = Figure(figsize=(10, 1.2 + 0.2 * len(results)), layout="constrained")
    axes = figure.subplots()
    speedups = [result.speedup() for result in results]
    bars = axes.barh(
        range(len(results)),
        [speedup - 1 for speedup in speedups],
        left=1,
        color=["tab:blue" if speedup >= 1 else "tab:red" for speedup in speedups],
    )
    axes.bar_label(bars, [f"{speedup:.2f}" for speedup in speedups], padding=2, fontsize=8)
    axes.set_yticks(range(len(results)), [f"{r.group}: {r.name}" for r in results], fontsize=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="speed-up over the fastest peer", title=title, ylim=(len(results), -1))
    axes.set_xlim(min(1, *speedups) / 1.5, max(1, *speedups) * 1.5)
    axes.axvline(1, color="black", linewidth=0.8)
    return figure


def write(results: list[Result], machine: dict[str, str], stem: Path) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    records = [{**dataclasses.asdict(result), "speedup": result.speedup()} for result in results]
    stem.with_suffix(".json").write_text(
        json.dumps({"machine": machine, "results": records}, indent=1)
    )
    facts = [f"- {name}: {value}" for name, value in machine.items()]
    means = geometric_means(results, machine["device"] != "CPU")
    lines = [*facts, "", HEADER, *map(table_row, results), "", *means, ""]
    stem.with_suffix(".md").write_text("\n".join(lines), encoding="utf-8")
    plot(results, f"{machine['device']}, torch {machine['torch']}").savefig(
        stem.with_suffix(".png")
    )
