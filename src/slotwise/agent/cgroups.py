"""Finding this process's cgroups, under v1 or v2, and reading their files."""

import re
from pathlib import Path

ROOT = Path("/")


def cgroups(controller: str, root: Path = ROOT) -> list[Path]:
    """Returns the folders of this process's cgroup and those above it, innermost first."""
    rows = [line.split(":", 2) for line in read_text(root / "proc/self/cgroup").splitlines()]
    own = [row for row in rows if controller in row[1].split(",")] or [row for row in rows if not row[1]]
    if not own:
        return []
    _, controllers, name = own[0]
    mount, path = _place(Path(name), controller if controllers else "", root)
    if ".." in path.parts:
        # It is outside its cgroup namespace, so no folder in sight is its own or above it.
        return []
    folders = (root / mount.relative_to("/") / part for part in (path, *path.parents))
    return [folder for folder in folders if folder.is_dir()]


def read_text(path: Path) -> str:
    """Returns the file's text, or nothing if the kernel has no such file or will not show it."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def read_counts(path: Path) -> dict[str, int]:
    """Reads a file that has a name and a number on each line."""
    return {name: int(number) for name, number in re.findall(r"^(\S+) (\d+)$", read_text(path), re.MULTILINE)}


def positive(text: str | None) -> int:
    """Returns the number, or 0 for whatever means "no limit": nothing, `max` or `-1`."""
    return int(text) if text and text.strip().isdecimal() else 0


def _place(cgroup: Path, v1_controller: str, root: Path) -> tuple[Path, Path]:
    """Returns the hierarchy's mount point, and the cgroup's path from it. A container mounts a part."""
    # A later mount may cover an earlier one.
    for line in reversed(re.findall(r".+", read_text(root / "proc/self/mountinfo"))):
        _, _, _, top, point, *_, kind, _, options = line.split(" ")
        is_ours = (
            kind == "cgroup" and v1_controller in options.split(",") if v1_controller else kind == "cgroup2"
        )
        if is_ours and cgroup.is_relative_to(_unescaped(top)):
            return Path(_unescaped(point)), cgroup.relative_to(_unescaped(top))
    return Path("/sys/fs/cgroup", v1_controller), cgroup.relative_to("/")


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)
