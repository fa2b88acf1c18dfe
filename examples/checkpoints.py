"""Checkpoints that survive a killed process, and load with any number of processes."""

import re
import shutil
from pathlib import Path
from typing import Any

import torch
from graph_data import GraphError
from torch import distributed
from torch.distributed import checkpoint
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict


class Checkpoints:
    """A folder for each, named by its epoch. Its metadata comes last, and marks it complete."""

    def __init__(self, folder: Path, model: Any, optimizer: torch.optim.Optimizer) -> None:
        self.folder, self.model, self.optimizer = folder, model, optimizer

    def _complete(self) -> list[int]:
        names = (path.parent.name for path in self.folder.glob("epoch-*/.metadata"))
        return sorted(int(name[6:]) for name in names if re.fullmatch(r"epoch-[1-9][0-9]*", name))

    def _state(self) -> dict[str, Any]:
        model, optimizer = get_state_dict(self.model, self.optimizer)
        return {"model": model, "optimizer": optimizer}

    def resume(self) -> int:
        """The number of epochs that are done."""
        epoch = max(self._complete(), default=0)
        if epoch > 0:
            state, path = self._state(), self.folder / f"epoch-{epoch}"
            try:
                checkpoint.load(state, checkpoint_id=path)
            except checkpoint.CheckpointException as error:
                cause = next(iter(error.failures.values()))[0]
                raise GraphError(f"cannot resume from {path} with this model: {cause}") from None
            states = {"model_state_dict": state["model"], "optim_state_dict": state["optimizer"]}
            set_state_dict(self.model, self.optimizer, **states)
        return epoch

    def save(self, epoch: int) -> None:
        """It keeps the last two."""
        checkpoint.save(self._state(), checkpoint_id=self.folder / f"epoch-{epoch}")
        if distributed.get_rank() == 0:
            for old in self._complete()[:-2]:
                shutil.rmtree(self.folder / f"epoch-{old}")
