"""What `--show-unfollowed` lists."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpulint.findings import BlindSpot, Obstacle
from gpulint.report.context import location, printable
from gpulint.source.files import shown_path

_PLACES_SHOWN = 5
_CHECKED_ALONE = "no setting lifts this limit; each function left out is still checked in its own file"
# The cause, and what would help.
_WORDS = {
    Obstacle.CONFIGURATION: (
        "a configuration cannot be read: {}",
        "mend it; till then its values are unknown",
    ),
    Obstacle.CLASS_NAME: (
        "code is chosen by a name that is not known: {}",
        "give the name a default, or put it in a configuration file of the project",
    ),
    Obstacle.UNREADABLE: ("{} cannot be read or parsed", "check that file to see why"),
    Obstacle.IMPORT: (
        "the import of `{}` is not found",
        "check out or generate it; if it is compiled, name its functions in `current-stream-ops`, "
        "`default-stream-ops` or `own-stream-ops`",
    ),
    Obstacle.STEPS: ("`{}` runs more code than the limit for one entry", _CHECKED_ALONE),
    Obstacle.DEPTH: ("`{}` is called past the limit on the depth of calls", _CHECKED_ALONE),
    Obstacle.LIBRARY: (
        "`{}` is given tensors or modules, and is not in the project",
        "to follow it, add the folder that holds its source to `source-roots`",
    ),
}


def render(spots: Iterable[BlindSpot]) -> str:
    groups: defaultdict[tuple[Obstacle, str, str], list[BlindSpot]] = defaultdict(list)
    for spot in sorted(spots):
        groups[spot.obstacle, spot.subject, spot.folder].append(spot)
    ranked = sorted(groups.values(), key=lambda group: (list(Obstacle).index(group[0].obstacle), -len(group)))
    return "".join(f"{printable(line)}\n" for group in ranked for line in _lines(group))


def _lines(group: list[BlindSpot]) -> Iterator[str]:
    first = group[0]
    cause, remedy = _WORDS[first.obstacle]
    yield f"Not followed: {cause.format(shown_path(first.subject))}"
    yield from (f"  {location(spot.place)}" for spot in group[:_PLACES_SHOWN])
    if len(group) > _PLACES_SHOWN:
        yield f"  and {len(group) - _PLACES_SHOWN} more"
    if first.folder:
        remedy = f"add `{shown_path(first.folder)}` to `source-roots`, if that is the one meant"
    yield f"  help: {remedy}"
