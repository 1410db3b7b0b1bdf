"""The settings that a file leaves when it is run, for `gpulint switches`."""

from __future__ import annotations

from gpulint.analysis.domains.switches.events import Setting
from gpulint.analysis.domains.switches.fixtures import Fixtures
from gpulint.analysis.domains.switches.trackers import SETTING_TRACKERS
from gpulint.analysis.domains.switches.unfollowed import UnfollowedCode
from gpulint.analysis.domains.switches.writes import Switches
from gpulint.analysis.facts import Facts
from gpulint.analysis.interpret.interpreter import Interpreter
from gpulint.analysis.model.tracker import Entry
from gpulint.source.python.modules import lowered


def final_settings(facts: Facts, switches: list[str]) -> dict[str, list[Setting]]:
    """All that each switch can be after the top level; in a test file, as its tests begin."""
    vm = Interpreter(facts, facts.project.derived(lowered, facts.path), (*SETTING_TRACKERS, UnfollowedCode))
    vm.notify("entry_started", Entry(None))
    vm.run(vm.top_level.body)
    vm.refresh_budget()
    vm.tracker(Fixtures).set_up_module()
    vm.tracker(UnfollowedCode).finished()
    states = vm.tracker(Switches).states.members
    return {switch: [state.setting(switch, facts.target) for state in states] for switch in switches}
