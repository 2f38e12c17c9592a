"""Training, a step at a time."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, Unpack

import numpy as np

from popfit import _native, dtypes
from popfit._native import InputError
from popfit.arrays import Array, Values, all_converted
from popfit.model import Model, Path
from popfit.options import Options, fields, listed
from popfit.plan import Plan

LABELS = "labels"
LOSSES = ("cross-entropy", "mse", "bce", "output")



class Trainer:
    """A model with its optimiser, compiled for batches of the shapes that `example` has.

    A batch is a dictionary of the model's inputs, and of the "labels" for its first output. The keywords are those of
    `popfit train`.

    Args:
                loss: By default it is "mse" if the labels are floats. With "output" the model computes it, and there are no labels.

        momentum: For "sgd".
        betas: For "adamw", as is `epsilon`.
        weight_decay: By default 0 for "sgd", and 0.01 for "adamw".
                clip_norm: The most that the norm of all gradients may be.
        lora: Trains only an update of this rank for each weight matrix, scaled by `lora_alpha` over the rank.
        validating: Also compiles the model in inference mode, for `evaluate`.
        accumulate: How many batches each step takes. It updates by the mean of their gradients.
        class_axis: The axis of the first output that the classes lie along, if the labels leave that open.
        freeze: Globs for the weights to leave as they are, except for those that match `unfreeze`.
    """

    def __init__(
        self,
        model: Model | Path | bytes,
        example: Values,
        *,
        loss: Literal["cross-entropy", "mse", "bce", "output"] | None = None,
        optimizer: Literal["sgd", "adamw"] = "sgd",
        momentum: float = 0.0,
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-8,
        weight_decay: float | None = None,
                clip_norm: float | None = None,
        lora: int | None = None,
        lora_alpha: float | None = None,
        validating: bool = False,
        accumulate: int = 1,
        class_axis: int | None = None,
        freeze: str | Iterable[str] = (),
        unfreeze: str | Iterable[str] = (),
        **options: Unpack[Options],
    ) -> None:
        if loss not in (None, *LOSSES) or optimizer not in ("sgd", "adamw"):
            raise ValueError(f"the loss is one of {LOSSES}, and the optimizer sgd or adamw; not {loss}, {optimizer}")
        if momentum and optimizer != "sgd":
            raise ValueError("momentum is only for sgd; adamw has betas")
        if LABELS not in example and loss != "output":
            raise InputError(f"the batch has no {LABELS!r}; it has {list(example)}")
        model, labels = model if isinstance(model, Model) else Model(model), np.asarray(example.get(LABELS, 0))
        settings = {
            "loss": loss or ("mse" if labels.dtype.kind == "f" else "cross-entropy"),
            "clip_norm": clip_norm,
            "lora": None if lora is None else (lora, lora if lora_alpha is None else lora_alpha),
            "validating": validating,
            "label_shape": labels.shape,
            "class_axis": class_axis,
            "betas": betas if optimizer == "adamw" else None,
            "epsilon": epsilon,
            "momentum": momentum,
            "weight_decay": weight_decay,
            "accumulate": accumulate,
            "freeze": listed(freeze),
            "unfreeze": listed(unfreeze),
        }
        shapes = {name: np.shape(value) for name, value in example.items() if name != LABELS or loss == "output"}
        options["shapes"] = {**shapes, **(options.get("shapes") or {})}
        self._native = _native.Trainer(model._native, fields(options, model._types), settings)
        self._types = {name: dtypes.BY_NAME[dtype] for name, dtype, _ in self._native.inputs()}
        self._title, self._accumulate = model._title, accumulate

    def step(self, batch: Values | Sequence[Values], learning_rate: float = 1e-3) -> float:
        """Updates the weights by one batch, or by a list of as many as are accumulated. It gives the loss before that."""
        batches = [batch] if isinstance(batch, Mapping) else batch
        if len(batches) != self._accumulate:
            raise InputError(f"a step takes {self._accumulate} batches, not {len(batches)}")
        return self._native.step([all_converted(own, self._types) for own in batches], learning_rate)

    def evaluate(self, batch: Values) -> tuple[float, float | None]:
        """The loss of a batch in inference mode, and for classes the accuracy. It needs `validating`."""
        values = all_converted(batch, self._types)
        examples = next((shape[0] for shape in map(np.shape, (batch.get(LABELS, 0), *batch.values())) if shape), 1)
        return self._native.evaluate(values, examples)

    @property
    def steps(self) -> int:
        """The steps so far, with those of a checkpoint."""
        return self._native.progress()[0]

    @property
    def examples(self) -> int:
        """The examples that those have taken."""
        return self._native.progress()[1]

    @property
    def trained(self) -> list[str]:
        """The names of the weights that it trains."""
        return self._native.trained()

    def weight(self, name: str) -> Array:
        """A copy of a weight as it is now."""
        return self._native.weight(name)

    def plan(self) -> Plan:
        """Where the memory of a step goes."""
        return Plan(self._native.plan(), self._title)

    def save(self, path: Path) -> None:
        """Writes the model with its new weights, as ONNX."""
        self._native.save_model(path)

    def save_adapters(self, path: Path) -> None:
        """Writes only the factors of `lora`, as safetensors."""
        self._native.save_adapters(path)

    def save_checkpoint(self, path: Path) -> None:
        """Writes the weights and the optimiser's state, as `popfit train --checkpoint` does."""
        self._native.save_checkpoint(path)

    def restore_checkpoint(self, path: Path) -> None:
        """Goes on from such a file."""
        self._native.restore_checkpoint(path)
