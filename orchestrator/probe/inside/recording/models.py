"""Names the script's modules and parameters, and follows each parameter's health."""

from __future__ import annotations

import gc
import weakref
import zlib
from typing import Any, Callable, Iterator

import torch

from .. import private
from ..inspection import shards
from ..inspection.fingerprints import checksum
from ..inspection.parts import Layout, Part, local_of, whole_layout
from ..inspection.settings import dtype_name
from ..inspection.tensors import is_plain
from ..process.trace import guarded
from .weights import last_weight, sketch_of

_WRAPPERS = {
    "DataParallel": "module",
    "DistributedDataParallel": "module",
    "OptimizedModule": private.COMPILED_CHILD,
    "FullyShardedDataParallel": private.SHARDED_CHILD,
    "CheckpointWrapper": private.CHECKPOINTED_CHILD,
    "DeepSpeedEngine": "module",
}
_MOST_MODELS = 64  # a script that copies its model at every step must not fill the memory
_MOST_SEARCHES = 6
_STEPS_TO_JUDGE = 3
_NOISE = 1e-4  # of the largest gradient norm


class Tracked:
    """A parameter or buffer, read through its module's table, since a script may put another tensor in its place."""

    def __init__(self, name: str, table: Any, key: Any, is_parameter: bool) -> None:
        self.name, self.is_parameter = name, is_parameter
        self.location = {"role": "parameter" if is_parameter else "buffer", "name": name}
        self.table, self.key = table, key
        self.modules_table = table  # in which FSDP and ZeRO put a shard's gathered copy
        self.stage = ""  # of a pipeline
        tensor = self.tensor
        self.initial = checksum(tensor) if is_parameter and tensor is not None and tensor.requires_grad else None
        self.first_sketch = None if self.initial is None else sketch_of(tensor)
        self.tied: list[str] = []  # its other names
        self.offered = 0  # steps at which it could have had a gradient
        self.had_gradient = False
        self.largest_gradient = 0.0

    @property
    def tensor(self) -> Any:
        return tensor if is_plain(tensor := self.entry) else None

    @property
    def entry(self) -> Any:
        return self.table[self.key] if self.key in self.table else None  # noqa: SIM401 (TorchScript's has no get)

    @property
    def value(self) -> Any:
        """The tensor, or this rank's part of it."""
        return self.placed(entry if is_plain(entry := self.entry) else shards.part_of(entry))

    def placed(self, value: Any) -> Any:
        """A stage's tensors are parts of the pipeline's model. What no other rank has a part of is a plain tensor."""
        if isinstance(value, Part):
            slot = ", ".join(filter(None, (self.stage, value.place.slot)))
            place = Layout(value.place.shape, value.place.runs, slot)
            return Part(value.values, place) if slot else value.values.view(value.shape)
        return Part(value, whole_layout(value.shape, self.stage)) if self.stage and is_plain(value) else value

    @property
    def is_trained(self) -> bool:
        return self.is_parameter and getattr(self.entry, "requires_grad", False)


class Model:
    """A top-level module, or the loose tensors of an optimizer or a loss."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.tracked: list[Tracked] = []
        self.has_trainable = self.trained = self.seen_in_training_mode = False
        self.stage: shards.Stage | None = None
        self.is_idle = False  # a copy that the script has yet to call


class Registry:
    """Holds no module, so that the script's memory is freed when it would be without the probe."""

    def __init__(self) -> None:
        self.models: list[Model] = []
        self.fresh: list[Model] = []  # those that the closeup hasn't met yet
        self.has_modules = False
        self.names_students_first = False
        self.before_settling: Callable[[], None] = lambda: None
        self.final: dict[str, int] = {}  # each parameter's last checksum
        self.bits = 0
        self.last_weights: list[dict[str, Any]] = []
        self.devices: set[str] = set()
        self.dtypes: set[str] = set()
        self.optimized: set[int] = set()  # ids of the parameters that optimizers were given
        self._modules: dict[int, tuple[Any, str, Model]] = {}
        self._tensors: dict[int, Tracked] = {}
        self._labels: list[str] = []
        self._names: set[str] = set()
        self._searches = 0
        self._placements: list[dict[str, Any]] = []
        self._settled: list[tuple[Tracked, bool]] = []  # with whether it moved
        self._leaves: Model | None = None

    def lookup(self, module: Any) -> tuple[str, Model] | None:
        found = self._modules.get(id(module))
        return found[1:] if found and found[0]() is module else None

    def place(self, module: Any) -> tuple[str, Model]:
        """The name and model of a module that the script calls itself."""
        found = self.lookup(module)
        if found is None and len(self._labels) < _MOST_MODELS:
            own = {id(parameter) for parameter in module.parameters()}
            if self.names_students_first and own and self.optimized.isdisjoint(own):
                self._add_student_of(module)
            if not (self.optimized and self.optimized <= own) and unwrapped(module) not in shards.STAGES:
                self._add_owners(own)
            if self.lookup(module) is None:
                self._add_module(module)
            found = self.lookup(module)
        return found or (type(module).__name__, Model(type(module).__name__))

    def tracked(self, tensor: Any) -> Tracked | None:
        found = self._tensors.get(id(tensor))
        return found if found is not None and found.tensor is tensor else None

    def split(self, parameter: Any, values: Any) -> list[tuple[Tracked | None, Any]]:
        """`values` belong to an optimizer's parameter, as its gradient does. Gives each model's parameter its share."""
        found = [(self._owner(owner), share) for owner, share in shards.split(parameter, values)]
        return [(item, item.placed(share) if item else share) for item, share in found]

    def _owner(self, entry: Any) -> Tracked | None:
        found = self._tensors.get(id(entry))
        return found if found is not None and found.entry is entry else None

    def copies_of(self, state: list[Tracked]) -> Iterator[tuple[Tracked, Any]]:
        """Every place in which each of them is kept: also a gathered copy, and ZeRO's own in float32."""
        masters = [pair for each in shards.MASTERS.values() for pair in self.split(each, each.data)]
        found, wanted = [(item, item.value) for item in state], set(state)
        for item, value in list(found):
            if item.table is not item.modules_table and value is not None:
                gathered = dict(item.modules_table.items()).get(item.key)
                if gathered is not None and gathered.shape == value.shape:
                    found.append((item, shards.part_of(gathered) or gathered.data))
        seen = set()
        for owner, value in (*found, *masters):
            if owner and owner in wanted and value is not None and (owner, local_of(value).data_ptr()) not in seen:
                seen.add((owner, local_of(value).data_ptr()))
                yield owner, value

    def everything(self) -> list[Tracked]:
        return [tracked for model in self.models for tracked in model.tracked]

    def trainable(self) -> list[Any]:
        tensors = (item.tensor for model in self.models if model.trained for item in model.tracked if item.is_parameter)
        return [tensor for tensor in tensors if tensor is not None and tensor.requires_grad]

    def adopt(self, parameters: list[Any], optimizer: Any) -> None:
        """Makes sure that each of an optimizer's parameters has a name."""
        if len(self._labels) >= _MOST_MODELS:
            return
        if any(not is_plain(each) and not all(item for item, _ in self.split(each, None)) for each in parameters):
            self._follow_sharding()
        self._add_owners({id(tensor) for tensor in parameters if is_plain(tensor) and not self.tracked(tensor)})
        loose = [(index, item) for index, item in enumerate(parameters) if is_plain(item) and not self.tracked(item)]
        if loose:
            model = self._add_model(type(optimizer).__name__, optimizer)
            for index, tensor in loose:
                self._track(model, f"parameter {index}", {0: tensor}, 0, True)

    def _follow_sharding(self) -> None:
        """A script may call its model once before it shards it."""
        modules = (module for alive, *_ in self._modules.values() if (module := alive()) is not None)
        tables = {id(private.parameters_of(module)): shards.parameters_of(module) for module in modules}
        for item in self.everything():
            if item.key in (table := tables.get(id(item.modules_table), {})):
                item.table, self._tensors[id(table[item.key])] = table, item

    def adopt_leaves(self, leaves: list[Any]) -> None:
        """With no optimizer, whatever the loss depends on is a parameter."""
        if self._leaves is None:
            self._add_owners({id(leaf) for leaf in leaves if isinstance(leaf, torch.nn.Parameter)} - set(self._tensors))
            self._leaves = self._add_model("loss", None)
            self._leaves.trained = True
        reached = set(map(self.tracked, leaves))
        for model in self.models:
            model.trained = model.trained or not reached.isdisjoint(model.tracked)
        known = self._leaves.tracked
        loose = [leaf for leaf in leaves if is_plain(leaf) and self.tracked(leaf) in (None, *known)]
        for index, leaf in enumerate(loose):
            if index >= len(known):
                self._track(self._leaves, f"parameter {index}", {0: leaf}, 0, True)
            elif not self.tracked(leaf):  # the script makes its tensors anew at each step
                self._tensors.pop(id(known[index].tensor), None)
                known[index].table[0], self._tensors[id(leaf)] = leaf, known[index]

    def _add_owners(self, wanted: set[int]) -> None:
        """Finds the top modules that hold these parameters. A container such as Lightning's is never called itself."""
        if not wanted or self._searches >= _MOST_SEARCHES:
            return
        self._searches += 1
        for top in self._unnamed_tops():
            if any(id(parameter) in wanted and not self.tracked(parameter) for parameter in top.parameters()):
                self._add_module(top)

    def adopt_copies(self) -> None:
        """A moving average is a copy of a model, which a script may update at every step and never call."""
        named = [[item.tensor for item in model.tracked if item.is_parameter] for model in self.models]
        shapes = [[tensor.shape for tensor in tensors if tensor is not None] for tensors in named]
        tops = self._unnamed_tops()
        kinds = [type(unwrapped(top)) for top in tops]
        for top, kind in zip(tops, kinds):
            own = [each.shape for each in top.parameters() if is_plain(each) and not self.tracked(each)]
            # Of several of one class, only the order of their calls would say which is which.
            if own and own in shapes and kinds.count(kind) == 1:
                self._add_module(top)
                self.models[-1].is_idle = True

    def idle(self) -> list[Tracked]:
        return [tracked for model in self.models if model.is_idle for tracked in model.tracked]

    def _add_student_of(self, teacher: Any) -> None:
        """Two models of one class then have the same names, whichever of them the script calls first."""
        twins = [top for top in self._unnamed_tops() if type(unwrapped(top)) is type(unwrapped(teacher))]
        students = [top for top in twins if not self.optimized.isdisjoint(map(id, top.parameters()))]
        if len(students) == 1:
            self._add_module(students[0])

    def _unnamed_tops(self) -> list[Any]:
        objects = gc.get_objects()
        kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, torch.nn.Module)}
        modules = [item for item in objects if type(item) in kinds and private.ATTRIBUTES["children_of"] in vars(item)]
        children = {id(child) for module in modules for child in private.children_of(module).values()}
        tops = [module for module in modules if id(module) not in children and not self.lookup(module)]
        return sorted(tops, key=lambda module: (type(module).__name__, [*map(str, private.children_of(module).keys())]))

    def _add_model(self, kind: str, owner: Any) -> Model:
        count = self._labels.count(kind)
        self._labels.append(kind)
        model = Model(f"{kind}#{count + 1}" if count else kind)
        self.models.append(model)
        self.fresh.append(model)
        if owner is not None:
            weakref.finalize(owner, self.settle, model).atexit = False
        return model

    def _add_module(self, top: Any) -> None:
        """A wrapper takes the name of what it wraps, so names match with and without DDP or torch.compile."""
        inner = unwrapped(top)
        known = self.lookup(inner)
        if known:
            self._modules[id(top)] = (weakref.ref(top), *known)
            return
        model = self._add_model(getattr(inner, "original_name", class_name(inner)), inner)
        model.stage = stage = shards.STAGES.get(inner)
        self.has_modules = True
        modules = list(_named_modules(top, "", set()))
        start = [] if len(self._labels) == 1 else [model.label]
        if stage:  # two stages may give their layers the same names, and two on one rank are still one model
            model.label, start = class_name(inner), [f"stage {stage.number}"] * bool(stage.number)
        for path, module in modules:
            prefix = start + ([path] if path else [])
            name = ".".join(prefix) if path else ""
            name = f"{model.label}.{name}" if name[:1].isdigit() else name or model.label
            self._modules[id(module)] = (weakref.ref(module), name, model)
            for table, is_parameter in ((shards.parameters_of(module), True), (private.buffers_of(module), False)):
                for key, tensor in table.items():
                    if tensor is not None and (first := self._owner(tensor)):
                        first.tied.append(".".join([*prefix, key]))
                    elif tensor is not None and id(tensor) not in shards.CARRIED:
                        item = self._track(model, ".".join([*prefix, key]), table, key, is_parameter)
                        item.location.update(module=name, module_class=class_name(module))
                        item.modules_table = private.parameters_of(module) if is_parameter else table
                        item.stage = f"stage {stage.number}" if stage else ""
        self._check_devices(top)

    def _track(self, model: Model, name: str, table: Any, key: Any, is_parameter: bool) -> Tracked:
        name = f"{model.label}.{name}" if name in self._names else name
        self._names.add(name)
        tracked = self._tensors[id(table[key])] = Tracked(name, table, key, is_parameter)
        model.tracked.append(tracked)
        model.has_trainable = model.has_trainable or (is_parameter and table[key].requires_grad)
        return tracked

    def _check_devices(self, top: Any) -> None:
        devices: dict[str, list[str]] = {}
        for path, module in _named_modules(top, "", set()):
            for device in {
                str(tensor.device) for _, tensor in private.parameters_of(module).items() if tensor is not None
            }:
                devices.setdefault(device, []).append(path or type(top).__name__)
        if len(devices) > 1:
            self._placements.append({"kind": "mixed-devices", "devices": devices})

    @guarded
    def settle(self, model: Model) -> None:
        """Takes a model's last state, when the script drops it or ends."""
        if model not in self.models:
            return
        if model.trained:
            self.before_settling()
        self.models.remove(model)
        self.note_gradients([model])
        self._modules = {key: entry for key, entry in self._modules.items() if entry[2] is not model}
        mine = set(model.tracked)
        self._tensors = {key: tracked for key, tracked in self._tensors.items() if tracked not in mine}
        for tracked in model.tracked:
            tensor = tracked.tensor
            if tensor is not None and (tracked.initial is not None or tracked.offered or not tracked.is_parameter):
                last = checksum(tensor)
                self.bits += zlib.crc32(str(last).encode())  # a sum, as the order in which models die may vary
                if tracked.is_parameter:
                    self.final[tracked.name] = last
                    self._settled.append((tracked, last != tracked.initial))
                if tracked.first_sketch:
                    self.last_weights.append(last_weight(tensor, tracked.first_sketch))
            tracked.table = tracked.modules_table = {}
        model.tracked = []

    def note_trained(self, tensors: list[Any]) -> None:
        for tensor in tensors:
            self.devices.add(tensor.device.type)
            self.dtypes.add(dtype_name(tensor.dtype))

    def note_gradients(self, models: list[Model]) -> None:
        """Finds the parameters that get a gradient, whether or not any optimizer steps them."""
        for model in models:
            # A network that only ever runs in eval mode, such as a perceptual loss, is frozen on purpose.
            for tracked in model.tracked if model.seen_in_training_mode else ():
                tensor = tracked.tensor
                if tracked.is_parameter and tensor is not None and tensor.is_leaf and tensor.grad is not None:
                    tracked.had_gradient = True

    def take_placements(self) -> list[dict[str, Any]]:
        found, self._placements = self._placements, []
        return found

    def diagnose(self, backwards: int) -> list[dict[str, Any]]:
        """Called at the end, once every gradient norm has been read."""
        names: dict[tuple[str, str], list[str]] = {}
        noise = _NOISE * max((tracked.largest_gradient for tracked, _ in self._settled), default=0.0)
        reached = {tracked.name for tracked, _ in self._settled if tracked.largest_gradient}
        for tracked, moved in self._settled:
            # A loss of differences, as a critic's or a ranking's, cancels the last bias although its layer learns.
            cancelled = tracked.name.endswith("bias") and f"{tracked.name[:-4]}weight" in reached
            if cancelled and tracked.offered and tracked.had_gradient and not tracked.largest_gradient:
                continue
            if ailment := _ailment(tracked, moved, backwards, noise):
                names.setdefault(ailment, []).append(tracked.name)
        found = [{"kind": kind, "cause": cause, "names": group[:200]} for (kind, cause), group in names.items()]
        return [*self.take_placements(), *found]


def _ailment(tracked: Tracked, moved: bool, backwards: int, noise: float) -> tuple[str, str] | None:
    """A gradient below `noise` is rounding, as for a bias before BatchNorm, and is too small to move anything."""
    if tracked.offered and not tracked.had_gradient:
        return "no-gradient", "none"
    if tracked.offered >= _STEPS_TO_JUDGE and not tracked.largest_gradient:
        return "no-gradient", "zero"
    if tracked.offered >= _STEPS_TO_JUDGE and not moved and tracked.largest_gradient > noise:
        return "no-update", "unchanged"
    if backwards >= _STEPS_TO_JUDGE and tracked.had_gradient and not tracked.offered and not moved:
        return "no-update", "no-optimizer"
    return None


def unwrapped(module: Any) -> Any:
    key = _WRAPPERS.get(type(module).__name__)
    return unwrapped(private.children_of(module)[key]) if key and key in private.children_of(module) else module


def class_name(module: Any) -> str:
    """FSDP2 puts a class of its own in the module's place."""
    kind = type(unwrapped(module))
    return (kind.__bases__[-1] if kind.__bases__[0].__name__ == "FSDPModule" else kind).__name__


def _named_modules(module: Any, path: str, seen: set[int]) -> Any:
    if module is not None and id(module) not in seen:
        seen.add(id(module))
        yield path, module
        for name, child in private.children_of(module).items():
            is_wrapped = _WRAPPERS.get(type(module).__name__) == name
            yield from _named_modules(child, path if is_wrapped else f"{path}.{name}".lstrip("."), seen)
