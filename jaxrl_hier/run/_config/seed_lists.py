"""Lists of seeds, as files, flags and programs give them."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

from jaxrl_hier._errors import UsageError, require
from jaxrl_hier._settings.bounds import Bound, checked

MAX_SEEDS = 10_000
Seed = Annotated[int, Bound(0, 2**32 - 1)]


def seed_list(given: str | Iterable[Any]) -> list[int]:
    """Return distinct seeds, from numbers and from text such as `0-4` or `0,2,5-7`."""
    items = [given] if isinstance(given, str) else given
    every_seed = itertools.chain.from_iterable(map(_seeds_in, items))
    seeds = [checked("seeds", x, Seed) for x in itertools.islice(every_seed, MAX_SEEDS + 1)]
    require(len(seeds) <= MAX_SEEDS, f"There can be at most {MAX_SEEDS:,} seeds. Give fewer.")
    require(0 < len(seeds) == len(set(seeds)), "seeds must be distinct, and at least one.")
    return seeds


def _seeds_in(item: Any) -> Iterator[Any]:
    if not isinstance(item, str):
        yield item
        return
    mistake = f"seeds has {item!r}. Write whole numbers, or a range such as 0-4."
    require(not re.search(r"\d[,\s]0\d\d", item), mistake)  # 1,000 may be one seed or two
    for part in re.split(r"[,\s]+", item.strip("[], ").replace("_", "")):
        ends = re.fullmatch(r"(\d{1,20})(?:-(\d{1,20}))?", part)
        if not ends or int(ends[2] or ends[1]) < int(ends[1]):
            raise UsageError(mistake)
        yield from range(int(ends[1]), int(ends[2] or ends[1]) + 1)
