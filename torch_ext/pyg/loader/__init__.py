"""PyG's neighbour loaders on our sampler. docs/sampling.md is the reference."""
