"""List the files under a folder, each once, whatever links lead to it."""

import os
from pathlib import Path

from reformer.data.formats.registry import has_data_suffix


def walk(root: Path) -> tuple[list[Path], list[Path]]:
    """The files under `root`, and what is passed over. Links come last, so that they rename nothing."""
    home = root.resolve()
    seen = {home, *home.parents}
    files, passed, links = list[Path](), list[Path](), list[Path]()

    def enter(folder: Path) -> None:
        entries = sorted(folder.iterdir())
        passed.extend([] if entries else [folder])
        for entry in entries:
            (links.append if entry.is_symlink() else visit)(entry)

    def visit(path: Path) -> None:
        target = Path(os.path.realpath(path))
        if path.name.startswith(".") or target in seen:
            passed.append(path)
        elif path.is_dir():
            seen.add(target)
            enter(path)
        else:
            seen.update([target] if has_data_suffix(path) else [])  # a link may give a bare file its suffix
            files.append(path)

    enter(root)
    while links:
        waiting, links[:] = sorted(links, key=_link_rank), []
        for link in waiting:
            visit(link)
    return sorted(files), passed


def _link_rank(link: Path) -> tuple[bool, bool]:
    """Of links to one thing, the first is one that leads straight to it and has its name."""
    target = link.parent / link.readlink()
    return target.is_symlink(), target.name != link.name
