"""report.html"""

from hardmile.engine.storage import Folder


def write_report(run: Folder) -> None:
    pass
