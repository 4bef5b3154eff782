"""The optimiser loop of both stages: schedule, data parallelism, validation, best weights and resuming."""

import copy
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from reformer import ranks
from reformer.model import Curve
from reformer.training.run import Run

WARM_UP_STEPS = 20
DECAY_SHARE = 0.4  # the learning rate falls to zero over this last share of the stage
CHECKS, MIN_CHECK_STEPS = 40, 10
LEAST_TIME_SHARE = 0.25  # of the run's minutes: a stage that starts late still gets this
PATIENCE = 10  # validations that overfit, with no new best, before the stage stops
log = logging.getLogger(__name__)


@dataclass
class Stage:
    name: str
    module: nn.Module
    optimizer: torch.optim.Optimizer
    steps: int  # the stage's own length, where the run sets no limit
    time_share: float  # the share of the run's minutes by which it must end
    loss: Callable[[int], Tensor]  # of this rank's part of a step's batch
    validate: Callable[[], float]


def optimise(stage: Stage, run: Run) -> Curve:
    """Train, and leave the weights with the lowest validation loss in the module."""
    module, optimizer, peak_rate = stage.module, stage.optimizer, stage.optimizer.defaults["lr"]
    steps = run.steps or (stage.steps if run.minutes is None else math.inf)
    state = run.stages.setdefault(
        stage.name,
        {"step": 0, "began": run.time_used(), "checked": 0.0, "losses": [], "curve": [], "done": False},
    )
    if "weights" in state:
        module.load_state_dict(state["weights"])
        slots = {int(index): slot for index, slot in state["optimizer"].items()}
        optimizer.load_state_dict({**optimizer.state_dict(), "state": slots})
        for parameter, slot in optimizer.state.items():  # fused Adam assumes each weight's memory layout
            slot |= {
                name: torch.empty_like(parameter).copy_(slot[name]) for name in ("exp_avg", "exp_avg_sq")
            }
    state.setdefault("best", copy.deepcopy(module.state_dict()))

    def share_done() -> float:
        by_time = (run.time_used() - state["began"]) / max(
            stage.time_share - state["began"], LEAST_TIME_SHARE
        )
        return min(1.0, max(state["step"] / steps, by_time))

    def check() -> None:
        ranks.average(buffer for buffer in module.buffers() if buffer.is_floating_point())
        module.eval()
        with torch.no_grad():
            loss = ranks.gather(stage.validate())[0]
        if loss < min((point[2] for point in state["curve"]), default=math.inf):
            state["best"], state["best_check"] = copy.deepcopy(module.state_dict()), len(state["curve"])
        training_loss = sum(state["losses"]) / len(state["losses"])
        if math.isfinite(loss):
            state["curve"].append((state["step"], training_loss, loss))
        state["losses"], state["checked"] = [], done
        # A check counts against the stage only if it overfits. After a spike, the training loss is worse too.
        since = [point[1] for point in state["curve"][state.get("best_check", 0) :]]
        state["done"] = done == 1 or sum(later <= since[0] for later in since[1:]) >= PATIENCE
        run.bar.update(task, note=f"step {state['step']}  loss {training_loss:.4g}  validation {loss:.4g}")

    task = run.bar.add_task(stage.name, total=1, note="")
    done = share_done()
    while not state["done"]:
        rate = min((state["step"] + 1) / WARM_UP_STEPS, max(1 - done, 0.01) / DECAY_SHARE, 1)
        optimizer.param_groups[0]["lr"] = peak_rate * rate
        loss = _step(stage, state["step"])
        if not math.isfinite(loss):
            log.warning(
                "the %s diverged at step %d; keeping its last good weights", stage.name, state["step"]
            )
            state["done"] = True
            break
        state["step"] += 1
        state["losses"].append(loss)
        done = share_done()
        if done == 1 or (done - state["checked"] >= 1 / CHECKS and len(state["losses"]) >= MIN_CHECK_STEPS):
            check()
        run.bar.update(task, completed=done)
        if run.save_is_due():
            state["weights"] = module.state_dict()
            state["optimizer"] = optimizer.state_dict()["state"]
            run.save()
    run.bar.update(task, completed=1)
    module.load_state_dict(state["best"])
    module.eval()
    return [(step, train, held) for step, train, held in state["curve"]]


def _step(stage: Stage, step: int) -> float:
    """One update from the gradient averaged over the ranks. Returns the loss, or NaN if it diverged."""
    stage.module.train()
    stage.module.zero_grad()
    loss = stage.loss(step)
    loss.backward()
    loss = loss.detach()
    ranks.average([loss, *(p.grad for p in stage.module.parameters() if p.grad is not None)])
    if not nn.utils.clip_grad_norm_(stage.module.parameters(), 1.0, foreach=True).isfinite():
        return math.nan
    stage.optimizer.step()
    return float(loss)


def own_part(weights: Tensor, batch: int, generator: torch.Generator) -> Tensor:
    """This rank's rows of a batch that every rank draws alike, with replacement and by `weights`."""
    each = math.ceil(batch / ranks.count())
    rows = torch.multinomial(weights, each * ranks.count(), replacement=True, generator=generator)
    return rows[ranks.rank() :: ranks.count()]
