"""An all-to-all of rows that is differentiable, and runs in the background."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed

from torch_ext.distributed._team import Team


@dataclass(frozen=True)
class Route:
    team: Team
    # How many consecutive rows go to each rank, and come from each.
    sent: list[int]
    received: list[int]

    @classmethod
    def to(cls, team: Team, ranks: Tensor) -> tuple["Route", Tensor]:
        """For rows that each go to their rank, and the order to put them in first."""
        sent = ranks.bincount(minlength=team.size).tolist()
        return cls(team, sent, team.swapped(sent)), ranks.argsort(stable=True)

    def reversed(self) -> "Route":
        return Route(self.team, self.received, self.sent)

    def start(self, rows: Tensor) -> Callable[[], Tensor]:
        """Calling the result waits for the rows that come here.

        Autograd runs steps in reverse, so what is between the two also hides the gradients' trip.
        """
        # Autograd orders steps by a counter of the thread that made them. Had a GPU's own thread
        # made some, for a second derivative, ranks could start their transfers in different orders.
        if rows.is_cuda and self.team.size > 1:
            torch.autograd.set_multithreading_enabled(False)
        trip = _Trip(self)
        ticket = _depart(rows, trip)
        return lambda: _arrive(ticket, trip)

    def __call__(self, rows: Tensor) -> Tensor:
        return self.start(rows)()


def inverse(permutation: Tensor) -> Tensor:
    places = torch.arange(len(permutation), device=permutation.device)
    return torch.empty_like(places).index_copy_(0, permutation, places)


@dataclass
class _Trip:
    route: Route
    under_way: tuple[Any, Tensor] | None = None
    of_gradients: "_Trip | None" = None


def _as_bytes(rows: Tensor) -> Tensor:
    """No backend takes every dtype."""
    return rows.contiguous().as_strided([rows.numel()], [1]).view(torch.uint8)


# An empty ticket links these two in autograd's graph, and each is the other's derivative.
class _Depart(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, trip: _Trip) -> Tensor:
        ctx.trip, route = trip, trip.route
        row_bytes = math.prod(rows.shape[1:]) * rows.element_size()
        arriving = rows.new_empty(sum(route.received), *rows.shape[1:])
        work = distributed.all_to_all_single(
            _as_bytes(arriving),
            _as_bytes(rows),
            [count * row_bytes for count in route.received],
            [count * row_bytes for count in route.sent],
            route.team.group,
            async_op=True,
        )
        trip.under_way = work, arriving
        return rows.new_empty(0)

    @staticmethod
    def backward(ctx: Any, ticket: Tensor) -> tuple[Tensor, None]:
        return _arrive(ticket, ctx.trip.of_gradients), None


class _Arrive(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, _ticket: Tensor, trip: _Trip) -> Tensor:
        ctx.trip, ctx.thread = trip, threading.current_thread()
        assert trip.under_way is not None
        (work, arrived), trip.under_way = trip.under_way, None
        work.wait()
        return arrived

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        if torch.is_grad_enabled() and ctx.thread is not threading.current_thread():
            raise RuntimeError(
                "torch_ext.distributed: a backward pass with create_graph=True must run on the "
                "thread of its forward pass, and not under set_multithreading_enabled(True)"
            )
        ctx.trip.of_gradients = _Trip(ctx.trip.route.reversed())
        return _depart(gradient, ctx.trip.of_gradients), None


_depart: Callable[[Tensor, _Trip], Tensor] = _Depart.apply
_arrive: Callable[[Tensor, _Trip], Tensor] = _Arrive.apply
