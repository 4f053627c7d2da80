"""Folders that sit at the top of a checkout and inside the package in a wheel."""

from pathlib import Path


def bundled_folder(name: str) -> Path:
    package = Path(__file__).parent
    installed = package / "bundled_files" / name
    return installed if installed.is_dir() else package.parent / name
