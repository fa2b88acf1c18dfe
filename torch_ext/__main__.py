"""`python -m torch_ext`: what to paste into a bug report."""

import platform
import sys
from importlib import metadata
from pathlib import Path

import torch

import torch_ext
from torch_ext._build.target import Target, cache_root, why_cpu_only
from torch_ext._self_check import check


def version_of(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def facts() -> dict[str, object]:
    library = Path(torch_ext.get_library())
    target = Target.of(library)
    found: dict[str, object] = {
        "torch_ext": f"{version_of('torch_ext')}, in {Path(torch_ext.__file__).parent}",
        "torch": f"{torch.__version__}, CUDA {torch.version.cuda}",
        "torch_geometric": version_of("torch_geometric"),
        "python": f"{platform.python_version()} on {platform.platform()}",
        "library": library,
        "built for": f"{target}, from sources {target and target.sources}",
        "cache": cache_root(),
        "cpu": f"{torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads",
    }
    for index in range(torch.cuda.device_count()):
        gpu = torch.cuda.get_device_properties(index)
        found[f"cuda:{index}"] = (
            f"{gpu.name}, capability {gpu.major}.{gpu.minor}, {gpu.multi_processor_count} SMs, "
            f"{gpu.total_memory / 2**30:.0f} GiB"
        )
    if not torch_ext.built_with_cuda():
        found["no CUDA kernels"] = why_cpu_only() or "no GPU was found"
    return found


def main() -> int:
    for name, fact in facts().items():
        print(f"{name + ':':17}{fact}", flush=True)
    gpus = torch.cuda.device_count() if torch_ext.built_with_cuda() else 0
    failures = 0
    for device in ["cpu", *(f"cuda:{index}" for index in range(gpus))]:
        errors = check(device)
        for name, error in errors.items():
            if error is not None:
                print(f"{name} FAILED on {device}: {error}")
        passed = sum(error is None for error in errors.values())
        print(f"{device}: {passed} of {len(errors)} checks passed", flush=True)
        failures += len(errors) - passed
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
