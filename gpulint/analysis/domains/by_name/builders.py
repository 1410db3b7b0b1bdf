"""Libraries that build what a configuration describes: Hydra, LightningCLI and MMEngine."""

from __future__ import annotations

from functools import partial

from gpulint.analysis.domains.by_name import lookups
from gpulint.analysis.domains.by_name.loading import candidates
from gpulint.analysis.domains.by_name.sections import value_of
from gpulint.analysis.domains.switches.options import usual_value
from gpulint.analysis.model import containers
from gpulint.analysis.model.aside import rewound
from gpulint.analysis.model.tracker import Tracker
from gpulint.analysis.model.values import (
    UNKNOWN,
    Call,
    Class,
    External,
    Instance,
    Mapping,
    Partial,
    Sequence,
    Value,
    is_none,
    sequence,
)
from gpulint.knowledge import torch as knowledge

_MOST_RUNS = 3  # of one `LightningCLI`, each with another file
_HYDRA_KEYS = frozenset({"_target_", "_partial_", "_args_", "_recursive_", "_convert_"})
_NOTHING = Mapping({})
_listed = partial(knowledge.names, "libraries", "configuration")


def _section(owner: Value | None, key: str) -> Mapping:
    found = owner.cells.get(key) if isinstance(owner, Mapping) else None
    return found if isinstance(found, Mapping) else _NOTHING


class Builders(Tracker):
    def intercept(self, callee: Value, call: Call) -> Value | None:
        if not isinstance(callee, External):
            return None
        name, first = callee.name, call.get(0, "config") or call.keywords.get("cfg")
        if name in _listed("instantiating") and isinstance(first, Mapping):
            overrides = {key: one for key, one in call.keywords.items() if one is not first}
            return self._instantiated(Mapping(first.cells | overrides), call, call.arguments[1:])
        if name in _listed("locating"):
            return lookups.by_dotted_name(self.vm, call.get(0, "path"), call.span)
        if name.endswith(".build") and lookups.is_library_registry(callee.owner or External(name)):
            registry = callee.owner
            return self._built(registry, first, call) if isinstance(first, Mapping) else None
        if name.endswith("Runner.from_cfg") and name.startswith("mmengine.") and isinstance(first, Mapping):
            model = self._built(None, _section(first, "model"), call)
            return self._call(
                External("mmengine.runner.Runner"), Mapping(first.cells | {"model": model}), call
            )
        if name == "lightning.cli.LightningCLI" and usual_value(call.keywords.get("run")) is not False:
            self._run_command_line(call)
        return None

    def _call(
        self, callee: Value, keywords: Mapping, at: Call, arguments: list[Value] | None = None
    ) -> Value:
        call = Call(at.span, arguments or [], node=at.node)
        containers.spread_keywords(call, keywords)
        return self.vm.call(callee, call)

    def _instantiated(self, value: Value, call: Call, arguments: list[Value] | None = None) -> Value:
        if isinstance(value, Sequence):
            members = [self._instantiated(one, call) for one in value.items.members]
            return sequence(value.kind, members, value.items.exact)
        if not isinstance(value, Mapping):
            return value
        is_deep = usual_value(value.cells.get("_recursive_")) is not False
        given = {
            key: self._instantiated(one, call) if is_deep else one
            for key, one in value.cells.items()
            if key not in _HYDRA_KEYS
        }
        if "_target_" not in value.cells:
            return Mapping(given, notes=value.notes)
        target = lookups.by_dotted_name(self.vm, value.cells["_target_"], call.span)
        if not arguments and isinstance(
            listed := self._instantiated(value.cells.get("_args_", UNKNOWN), call), Sequence
        ):
            arguments = list(listed.items.members)
        if usual_value(value.cells.get("_partial_")):
            keywords = {key: one for key, one in given.items() if isinstance(key, str)}
            return Partial(target, tuple(arguments or ()), keywords, len(keywords) < len(given))
        return self._call(target, Mapping(given), call, arguments)

    def _built(self, registry: Value | None, section: Mapping, call: Call) -> Value:
        kind = section.cells.get("type")
        if not isinstance(kind, Class):
            kind = lookups.from_library_registry(self.vm, registry, kind, call.span)
        return self._call(
            kind, Mapping({key: one for key, one in section.cells.items() if key != "type"}), call
        )

    def _run_command_line(self, call: Call) -> None:
        """Fits the model as each of the first few files for it describes; or else with the defaults."""
        vm = self.vm
        files = [
            one for one in candidates(vm, call.span) if not one.keys.keys().isdisjoint(("trainer", "model"))
        ]
        for file in [value_of(one) for one in files[:_MOST_RUNS]] or [_NOTHING]:
            with rewound(vm):
                model = self._of_class(call.get(0, "model_class"), _section(file, "model"), call)
                data = self._of_class(call.get(1, "datamodule_class"), _section(file, "data"), call)
                defaults = _section(Mapping(call.keywords), "trainer_defaults")
                options = Mapping(defaults.cells | _section(file, "trainer").cells)
                if isinstance(model, Instance):
                    trainer = self._call(External("lightning.Trainer"), options, call)
                    given = Mapping({"datamodule": data} if data else {})
                    self._call(vm.attribute(trainer, "fit", call.span), given, call, [model])

    def _of_class(self, cls: Value | None, section: Mapping, call: Call) -> Value | None:
        """With no file, the arguments come from the command line."""
        if "class_path" in section.cells:
            cls = lookups.by_dotted_name(self.vm, section.cells["class_path"], call.span)
            section = Mapping(_section(section, "init_args").cells)
        if cls is None or is_none(cls):
            return None
        given = {
            key: self._of_class(None, one, call) or one if isinstance(one, Mapping) else one
            for key, one in section.cells.items()
        }
        inner = Call(call.span, [], given, call.node, open_keywords=section is _NOTHING)
        return self.vm.call(cls, inner)
