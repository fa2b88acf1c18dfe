"""Trains PyG's own SchNet (Schütt and others, 2017), which builds its graph from positions.

It learns the energies and forces of generated Lennard-Jones clusters, or the energies of the
molecules in a file. Two lines, stand_in() and accelerate(), put it on torch_ext.
"""

import argparse
import sys
from typing import Any

import torch
from graph_data import GraphError
from molecule_data import read_atoms
from options import add_run_options, chosen_device, parsed, positive_int, writable_file
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import SchNet
from tqdm import tqdm

import torch_ext
from torch_ext import pyg

ELEMENTS = 100  # that SchNet has an embedding for
ARGON = 18
# How much an error in the forces counts beside one in the energies.
FORCE_WEIGHT = 10


def lennard_jones(pos: Tensor, cutoff: float) -> tuple[Tensor, Tensor]:
    """The energy and the forces, in units of the well's depth and of the atoms' diameter."""
    pos = pos.detach().requires_grad_()
    row, col, _, _ = torch_ext.neighbor_list(pos, cutoff)
    gather = torch_ext.scatter.gather
    sixth_powers = (gather(pos, col) - gather(pos, row)).square().sum(1) ** -3
    energy = 2 * (sixth_powers * (sixth_powers - 1)).sum()
    return energy.detach(), -torch.autograd.grad(energy, pos)[0]


def generate_clusters(count: int, cutoff: float) -> list[Any]:
    """Shaken pieces of a cubic lattice, whose spacing is a little more than that of the well."""
    sites = 1.2 * torch.cartesian_prod(*[torch.arange(3.0, dtype=torch.double)] * 3)
    clusters = []
    for atoms in torch.randint(8, 20, (count,)).tolist():
        pos = sites[torch.randperm(len(sites))[:atoms]] + 0.2 * torch.rand(atoms, 3)
        energy, force = lennard_jones(pos, cutoff)
        z = torch.full((atoms,), ARGON)
        clusters.append(Data(z=z, pos=pos.float(), y=energy.view(1), force=force.float()))
    return clusters


def read_energies(path: Any, target: int) -> list[Any]:
    molecules = []
    for z, pos, y in read_atoms(path, target):
        if z.max() >= ELEMENTS:
            raise GraphError(f"SchNet takes elements below {ELEMENTS}, got {z.max()}")
        # Centred first, so that float32 loses nothing of a molecule far from the origin.
        molecules.append(Data(z=z, pos=(pos - pos.mean(0)).float(), y=y.view(1)))
    return molecules


def composition(molecule: Any) -> Tensor:
    counts: Tensor = molecule.z.bincount(minlength=ELEMENTS).double()
    return counts


def fit_atom_energies(molecules: list[Any]) -> Tensor:
    """Most of an energy is a sum over its atoms. The model is left the small rest."""
    counts = torch.stack(list(map(composition, molecules)))
    energies = torch.cat([one.y for one in molecules])
    fitted: Tensor = torch.linalg.pinv(counts.T @ counts, hermitian=True) @ (counts.T @ energies)
    return fitted


def errors(model: Any, batch: Any, trains: bool) -> Tensor:
    """The mean error of the energies, and of the forces if there are any."""
    has_forces = "force" in batch
    with torch.set_grad_enabled(trains or has_forces):
        pos = batch.pos.requires_grad_(has_forces)
        energies = model(batch.z, pos, batch.batch).squeeze(1)
        found = [(energies - batch.y).abs().mean()]
        if has_forces:
            (gradient,) = torch.autograd.grad(energies.sum(), pos, create_graph=trains)
            found.append((gradient + batch.force).abs().mean())
    return torch.stack(found) if trains else torch.stack(found).detach()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    formats = ".npz in which molecule i is atoms ptr[i] to ptr[i + 1] of z and pos, and row i of y"
    add_run_options(parser, formats)
    parser.add_argument("--target", type=int, help="the column of y that has the energy")
    parser.add_argument("--epochs", type=positive_int, default=10)
    parser.add_argument("--batch-size", type=positive_int, default=32)
    parser.add_argument("--width", type=positive_int, default=64)
    parser.add_argument(
        "--save", type=writable_file, metavar="FILE", help="write the weights and the units there"
    )
    arguments = parsed(parser)
    arguments.device = chosen_device(arguments)
    if arguments.compile and not arguments.graph:
        parser.error("--compile needs --graph, since compiled code has no second derivatives")
    if arguments.target is not None and not arguments.graph:
        parser.error("--target needs --graph, since generated clusters have one target")
    if arguments.graph and arguments.target is None:
        parser.error("--graph needs --target. In QM9, column 7 is the energy at 0 K")
    if arguments.width < 2:
        parser.error("--width must be at least 2")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    device = arguments.device
    torch.manual_seed(0)
    cutoff = 5.0 if arguments.graph else 2.5
    molecules = (
        read_energies(arguments.graph, arguments.target)
        if arguments.graph
        else generate_clusters(1000, cutoff)
    )
    if len(molecules) < 10:
        raise GraphError(f"there are {len(molecules)} molecules, too few to hold some out")
    molecules = [molecules[i] for i in torch.randperm(len(molecules)).tolist()]
    test, training = molecules[: len(molecules) // 10], molecules[len(molecules) // 10 :]
    atom_energies = fit_atom_energies(training)
    for one in molecules:
        one.y = one.y - composition(one) @ atom_energies
    unit = float(torch.cat([one.y for one in training]).std()) or 1
    for one in molecules:
        one.y = (one.y / unit).float()
        if "force" in one:
            one.force = one.force / unit

    torch.manual_seed(arguments.seed)
    torch_ext.stand_in()
    width = arguments.width
    model = pyg.accelerate(SchNet(width, width, 3, num_gaussians=25, cutoff=cutoff).to(device))
    if arguments.compile:
        model.compile(dynamic=True)
    loader = DataLoader(training, arguments.batch_size, shuffle=True)
    steps = arguments.epochs * len(loader)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    with tqdm(total=steps, unit="step") as progress:
        for epoch in range(arguments.epochs):
            total = torch.zeros((), device=device)
            for batch in loader:
                optimizer.zero_grad()
                found = errors(model, batch.to(device), trains=True)
                (found[0] + FORCE_WEIGHT * found[1:].sum()).backward()
                optimizer.step()
                schedule.step()
                total += found[0].detach()
                progress.update()
            progress.set_postfix(epoch=epoch + 1, energy_error=unit * float(total) / len(loader))

    totals = sum(
        errors(model, batch.to(device), trains=False) * batch.num_graphs
        for batch in DataLoader(test, arguments.batch_size)
    )
    if arguments.save:
        # An energy is the sum of its atoms' energies, plus unit * the model's output.
        saved = {"model": model.cpu().state_dict(), "atom_energies": atom_energies, "unit": unit}
        torch.save(saved, arguments.save)
    whole = Batch.from_data_list(test)
    names = [("energy", "y", "the atoms' own energies"), ("force", "force", "no force")]
    for total, (name, key, baseline) in zip(torch.as_tensor(totals), names, strict=False):
        error, plain = unit * float(total) / len(test), unit * float(whole[key].abs().mean())
        print(f"{name} error: {error:.4g}, against {plain:.4g} for {baseline}")


if __name__ == "__main__":
    try:
        main()
    except GraphError as error:
        sys.exit(f"error: {error}")
