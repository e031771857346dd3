"""Batched evaluation of network calls and tensor predicates: one forward pass per network and nesting depth."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from logicrec.common.arrays import Indices
from logicrec.common.errors import InputError, format_suggestion
from logicrec.logic.constants import decode_constant, encode_atom
from logicrec.logic.parsing import get_arguments, get_goal_predicate, get_list_elements, has_functor
from logicrec.logic.terms import Term
from logicrec.neural.programs.circuit_evaluator import OutcomeLogFunction
from logicrec.neural.programs.clauses import APPLIED
from logicrec.neural.programs.grounding import LABELS
from logicrec.neural.programs.term_conversion import convert_to_python, restore_text

ROW = encode_atom("$row")
"""`tensor(ROW('X'))` stands for each row of the tensor that is bound to X."""
_ONE_ROW = np.zeros(1, dtype=np.int64)
# The tensor predicates. Each takes one example at a time.
_OPERATIONS: dict[str, Callable[..., Tensor]] = {
    "add": torch.add,
    "mul": torch.mul,
    "dot": torch.dot,
    "sigmoid": torch.sigmoid,
    "stack": torch.stack,
    "cat": torch.cat,
    "rbf": lambda x, y: torch.exp(-torch.linalg.vector_norm(x - y)),
    "max": lambda tensors: torch.stack(tensors).amax(0),
    "mean": lambda tensors: torch.stack(tensors).mean(0),
    "one_hot": lambda index, size: torch.eye(1, int(size))[0].roll(range(int(size))[int(index)]),
    "list_to_tensor": lambda numbers: torch.tensor([float(number) for number in numbers]),
    "tensor_index": lambda tensor, indices: tensor[[int(index) for index in indices]],
}


class NetworkCall:
    """A network or a tensor predicate on ground inputs: `nn(net,inputs)` or `APPLIED(name,inputs)`."""

    def __init__(self, term: Term, outcomes: int | None = None) -> None:
        name, inputs = get_arguments(term)
        self.text = str(term)
        self.key = (self.text, outcomes)
        self.inputs = [_parse_input(part) for part in get_list_elements(inputs) or ()]
        self.is_per_row = ROW in self.text
        self.inner: list[NetworkCall] = [inner for call in _iter_calls(self.inputs) for inner in (*call.inner, call)]
        self.depth: int = 1 + max((call.depth for call in self.inner), default=0)
        self.batch_key = (self.depth, get_goal_predicate(term).name == APPLIED, str(name), len(self.inputs), outcomes)
        """Calls with equal keys run in one forward pass."""


class _TensorVariable(str):
    """The name of a variable that is bound to a tensor."""


class _TensorReference(tuple[Any, ...]):
    """The name of a tensor source, and a key."""


class CallBatcher:
    """Collects the network calls of one batch and runs them together.

    `sources` are the named tensors, `bound` the tensors bound to variables, and `size` the row count. `prototype` has
    the program's dtype and device, and `text_integers` are the integers that were bound as text.
    """

    def __init__(
        self,
        networks: Mapping[str, torch.nn.Module],
        unbatched: Collection[str],
        sources: Mapping[str, Any],
        bound: Mapping[str, Tensor],
        size: int,
        prototype: Tensor,
        text_integers: Collection[int],
    ) -> None:
        self._networks, self._unbatched, self._sources, self._bound = networks, unbatched, sources, bound
        self._size, self._prototype, self._text_integers = size, prototype, text_integers
        self._batches: dict[Any, dict[Any, tuple[NetworkCall, list[Indices]]]] = {}
        self._results: dict[Any, tuple[Any, int | Indices]] = {}
        self._starts: dict[Any, int | Indices] = {}
        self.dtype = prototype.dtype
        """The widest type among the program's and those of the networks' probabilities."""

    def add_call(self, call: NetworkCall, rows: Indices) -> None:
        """Register `call` for the batch `rows`. A row may be registered for a call at most once."""
        self._batches.setdefault(call.batch_key, {}).setdefault(call.key, (call, []))[1].append(rows)

    def run_calls(self, start: int) -> list[Tensor]:
        """Run all registered calls, innermost first, and return their outcomes' log probabilities in flat blocks.

        The blocks are to be concatenated into the weight vector from the offset `start`.
        """
        tables: list[Tensor] = []
        for batch in sorted(self._batches, key=lambda batch: batch[0]):
            calls = [
                (
                    call,
                    _ONE_ROW
                    if not call.is_per_row
                    else row_blocks[0]
                    if len(row_blocks) == 1
                    else np.concatenate(row_blocks),
                )
                for call, row_blocks in self._batches[batch].values()
            ]
            _, is_operation, name, arity, outcomes = batch
            columns = [self._build_column([(call.inputs[i], rows) for call, rows in calls]) for i in range(arity)]
            count = sum(len(rows) for _, rows in calls)
            output = self._apply_operation(name, columns) if is_operation else self._run_network(name, columns, count)
            output_offset, width = 0, max(outcomes or 1, 1) + 1
            for call, rows in calls:
                indices: int | Indices = output_offset
                if call.is_per_row:
                    indices = np.empty(self._size, dtype=np.int64)
                    indices[rows] = np.arange(output_offset, output_offset + len(rows))
                self._results[call.key], self._starts[call.key] = (output, indices), start + indices * width
                output_offset += len(rows)
            if outcomes is not None:
                tables.append(self._compute_log_probabilities(name, output, count, outcomes))
                start += count * width
        return tables

    def get_weight_offsets(self, call: NetworkCall, rows: Indices) -> int | Indices:
        """Return the weight vector offset of the first outcome of `call`: one for all `rows`, or one for each."""
        starts = self._starts[call.key]
        return starts if isinstance(starts, int) else starts[rows]

    def _build_column(self, inputs: Sequence[tuple[Any, Indices]]) -> Tensor | list[Any]:
        """Return one argument for many calls, from `(input, rows)` pairs: a tensor if all shapes agree, else a list."""
        chunks = [self._resolve_input(part, rows) for part, rows in inputs]
        if all(isinstance(chunk, Tensor) for chunk in chunks):
            tensors: list[Any] = chunks
            if len({chunk.shape[1:] for chunk in tensors}) == 1:
                return tensors[0] if len(tensors) == 1 else torch.cat(tensors)
        return [value for chunk in chunks for value in chunk]

    def _resolve_input(self, part: Any, rows: Indices) -> Tensor | list[Any]:
        """Return the value of the call input `part` for each of `rows`."""
        if isinstance(part, _TensorVariable):
            tensor = self._bound[part]
            is_all_rows = len(rows) == len(tensor) and bool((rows[1:] > rows[:-1]).all())
            return tensor if is_all_rows else tensor[torch.from_numpy(rows)]
        if isinstance(part, NetworkCall):
            output, indices = self._results[part.key]
            output_indices = [indices] * len(rows) if isinstance(indices, int) else indices[rows].tolist()
            return output[output_indices] if isinstance(output, Tensor) else [output[index] for index in output_indices]
        if isinstance(part, list):
            columns = [self._resolve_input(element, rows) for element in part]
            return [[column[row] for column in columns] for row in range(len(rows))]
        if not isinstance(part, _TensorReference):
            return [part] * len(rows)
        stored = self._look_up_tensor(*part)
        return stored.expand(len(rows), *stored.shape) if len(rows) > 1 else [stored]

    def _look_up_tensor(self, name: str, key: tuple[Any, ...]) -> Tensor:
        """Return the tensor under `key` in the source `name`. An empty `key` selects the complete source."""
        if name not in self._sources:
            hint = format_suggestion(name, self._sources) or f"; pass tensors={{{name!r}: ...}}"
            raise InputError(f"no tensors are bound to the name {name}{hint}")
        source, simple_key = self._sources[name], key[0] if len(key) == 1 else key
        try:
            if not key:
                value = source
            elif isinstance(source, Mapping):
                value = source[
                    next((form for form in (simple_key, key, str(simple_key)) if form in source), simple_key)
                ]
            else:
                # A DeepProbLog-style source is indexed with the tuple of all arguments.
                value = source[simple_key if isinstance(source, Tensor | np.ndarray | Sequence) else key]
            return value if isinstance(value, Tensor) else convert_to_tensor(value, self._prototype.dtype)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"the tensors bound to {name} hold no tensor for {simple_key!r}: {error}") from error

    def _apply_operation(self, name: str, columns: list[Any]) -> list[Tensor]:
        """Apply the tensor predicate `name` to each row of the argument `columns`."""
        try:
            results = [_OPERATIONS[name](*inputs) for inputs in zip(*columns, strict=True)]
        except (RuntimeError, TypeError, IndexError, ValueError) as error:
            raise InputError(f"the tensor predicate {name} failed: {error}") from error
        is_new_tensor = name in ("one_hot", "list_to_tensor")
        return [result.to(self._prototype) for result in results] if is_new_tensor else results

    def _run_network(self, name: str, columns: list[Any], count: int) -> Any:
        """Call the network `name` on the argument `columns`, and return its output with `count` rows."""
        if name == LABELS:
            label_columns = [_collate_column(column, self._prototype) for column in columns]
            if any(not isinstance(column, Tensor) or column.numel() != count for column in label_columns):
                raise InputError("a tensor that is used as a probability label must have exactly one element")
            return torch.stack([column.reshape(count) for column in label_columns], dim=1)
        network = self._networks[decode_constant(name)]
        columns = [restore_text(column, self._text_integers) for column in columns]
        prototype = next((weight for weight in network.parameters() if weight.is_floating_point()), self._prototype)
        try:
            if decode_constant(name) in self._unbatched:
                rows = zip(*columns, strict=True)
                return [network(*(_collate_column([value], prototype)[0] for value in row)) for row in rows]
            inputs = [_collate_column(column, prototype) for column in columns]
            output = network(*inputs)
        except Exception as error:
            shapes = ", ".join(_describe_value(_collate_column(column, prototype)) for column in columns)
            error.add_note(f"This is from the network {name}, whose inputs were: {shapes}.")
            raise
        if (
            not isinstance(output, Tensor | list)
            or (isinstance(output, Tensor) and not output.ndim)
            or len(output) != count
        ):
            raise InputError(
                f"the network {name} must return {count} rows, one per input, not {_describe_value(output)}; "
                f"if it takes one example at a time, pass unbatched=[{decode_constant(name)!r}]"
            )
        return output

    def _compute_log_probabilities(self, name: str, output: Any, count: int, outcomes: int) -> Tensor:
        """Validate the `count` rows of probabilities `output` of the network `name`, and return their flat logarithms.

        Each row has `outcomes` columns, or one for a neural fact, and gains a last column for the remainder. Promotes
        `dtype` to that of `output`. Raises `InputError` for a wrong shape or invalid probabilities.
        """
        subject = "tensors that are used as probability labels" if name == LABELS else f"the network {name}"
        output, width = (
            _collate_column(output, self._prototype) if isinstance(output, list) else output,
            max(outcomes, 1),
        )
        if not isinstance(output, Tensor) or output.numel() != count * width or width not in (1, *output.shape[1:]):
            expected_shape = (
                f"({count}, {outcomes}), a column for each outcome" if outcomes else f"({count},) or ({count}, 1)"
            )
            raise InputError(f"{subject} must return the shape {expected_shape}, not {_describe_value(output)}")
        output = output.reshape(count, width)
        output = output if output.is_floating_point() else output.to(self._prototype.dtype)
        self.dtype = torch.promote_types(self.dtype, output.dtype)
        exact, rounding = output.detach().to(get_circuit_dtype(output.device)), 4 * torch.finfo(output.dtype).eps
        remainder = 1 - exact.sum(dim=1, keepdim=True)
        if not (exact.min().item() >= 0 and remainder.min().item() >= -max(rounding, 1e-4)):
            raise InputError(f"{subject} must return probabilities, but {_describe_invalid_output(exact, outcomes)}")
        # The remainder of a softmax is rounding error, not a further outcome.
        remainder = torch.threshold_(remainder, rounding if width > 1 else 0.0, 0.0)
        return OutcomeLogFunction.apply(output, torch.cat([exact, remainder], dim=1))


def get_circuit_dtype(device: torch.device) -> torch.dtype:
    """Return the dtype in which circuits run on `device`: float64, except on MPS, which lacks it."""
    return torch.float32 if device.type == "mps" else torch.float64


def convert_to_tensor(array: Any, dtype: torch.dtype) -> Tensor:
    """Return a copy of `array` as a tensor, cast to `dtype` if it is floating-point."""
    tensor = torch.tensor(np.ascontiguousarray(array)).reshape(np.shape(array))
    return tensor.to(dtype) if tensor.is_floating_point() else tensor


def _parse_input(term: Term) -> Any:
    """Convert the input `term` of a call to a Python value, a list, a nested call or a reference to a tensor."""
    if (list_elements := get_list_elements(term)) is not None:
        return [_parse_input(element) for element in list_elements]
    if not has_functor(term, "tensor", 1):
        return convert_to_python(term)
    inner = get_arguments(term)[0]
    if has_functor(inner, "nn", 2) or has_functor(inner, APPLIED, 2):
        return NetworkCall(inner)
    if has_functor(inner, ROW, 1):
        return _TensorVariable(decode_constant(str(get_arguments(inner)[0])))
    return _TensorReference(
        (decode_constant(get_goal_predicate(inner).name), tuple(map(convert_to_python, get_arguments(inner))))
    )


def _iter_calls(inputs: list[Any]) -> Iterator[NetworkCall]:
    """Yield the calls among `inputs`, including those in nested lists."""
    for part in inputs:
        yield from [part] if isinstance(part, NetworkCall) else _iter_calls(part) if isinstance(part, list) else ()


def _collate_column(column: Any, prototype: Tensor) -> Any:
    """Return `column` as a network argument: a tensor on the device of `prototype` where possible, else a list."""
    if isinstance(column, Tensor):
        return column.to(prototype.device)
    if all(isinstance(value, Tensor) for value in column):
        has_one_shape = len({value.shape for value in column}) == 1
        return (
            torch.stack(column).to(prototype.device)
            if has_one_shape
            else [value.to(prototype.device) for value in column]
        )
    if all(isinstance(value, int) and abs(value) < 2**63 for value in column):
        return torch.tensor(column, device=prototype.device)
    if all(isinstance(value, int | float) for value in column):
        return prototype.new_tensor(column)[:, None]
    return column


def _describe_value(value: Any) -> str:
    """Return the shape and type, or a short `repr`, of `value` for an error message."""
    if isinstance(value, Tensor):
        return f"a tensor of shape {tuple(value.shape)} and type {value.dtype}"
    return (
        f"a list of {len(value)}, starting with {value[0]!r:.40}"
        if isinstance(value, list) and value
        else f"{value!r:.40}"
    )


def _describe_invalid_output(output: Tensor, outcomes: int) -> str:
    """Return why `output` does not hold probabilities, for an error message."""
    if output.isnan().any():
        return "the output contains NaN"
    hint = f"; end a network in {'softmax(dim=-1)' if outcomes > 1 else 'a sigmoid'}"
    if output.min() < 0 or output.shape[1] == 1:
        return f"the values range from {output.min():.4g} to {output.max():.4g}{hint}"
    return f"a row sums to {output.sum(dim=1).max():.6g}{hint}"
