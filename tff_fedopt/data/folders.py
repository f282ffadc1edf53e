"""The files of a user's folder."""

from pathlib import Path

from tff_fedopt.errors import InputError

_CLUTTER = (".", "__MACOSX", "~$", "_SUCCESS", "Thumbs.db", "desktop.ini")


def files_under(folder: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    """Sorted, through links, and without what systems leave behind."""
    if folder.resolve() in above:
        raise InputError(f"{folder} links to a folder that holds it.")
    found = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith(_CLUTTER):
            continue
        if path.is_dir():
            found += files_under(path, (*above, folder.resolve()))
        elif path.is_file():
            found.append(path)
        else:
            raise InputError(f"{path} is a broken link, or no ordinary file.")
    return found
