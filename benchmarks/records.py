"""Results kept in a JSON file as they come, so that a long benchmark goes on where it stopped."""

import fcntl
import json
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from typing import Any

from reformer.files import atomic


class Records:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path

    def read(self) -> dict[str, Any]:
        return json.loads(self.path.read_text()) if self.path.exists() else {}

    def put(self, key: str, value: Any) -> None:
        with self.path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # another process may be adding a key too
            known = self.read() | {key: value}
            with atomic(self.path, overwrite=True) as partial:
                partial.write_text(json.dumps(known, indent=1))

    def get(self, key: str, measure: Callable[[], Any]) -> Any:
        if key not in self.read():
            self.put(key, measure())
        return self.read()[key]


def print_table(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    """As Markdown, ready for the docs."""
    header = list(header)
    for row in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
