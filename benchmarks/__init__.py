"""Times torch_ext beside its peers. Run `python -m benchmarks --help`."""
