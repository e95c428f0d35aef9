"""A submitted job's entry point on the cluster. It must start on any Python that runs Ray."""

import json
import platform
import sys
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

JOB_FILE = ".hardmile/job.json"  # so that nothing a user typed passes through the cluster's shell


def unmet_requirements() -> list[str]:
    """Of the Hardmile that was shipped, which may be newer than the cluster's image."""
    package, unmet = metadata.metadata("hardmile"), []
    for text in [f"python{package['Requires-Python']}", *package.get_all("Requires-Dist", [])]:
        need = Requirement(text)
        if need.marker is None:
            try:
                found = platform.python_version() if need.name == "python" else metadata.version(need.name)
            except metadata.PackageNotFoundError:
                found = None
            if found is None or not need.specifier.contains(found, prereleases=True):
                unmet.append(f"{need.name}{need.specifier} and has {found or 'none'}")
    return unmet


def main() -> int:
    if unmet := unmet_requirements():
        print(
            f"hardmile: error: the cluster needs {'; '.join(unmet)}. Build its image again from "
            "clusters/Dockerfile; packages other than Python and Ray may also come with pip=",
            file=sys.stderr,
        )
        return 1
    from .cli import exit_status
    from .verbs import run_job

    job = json.loads(Path(JOB_FILE).read_bytes())
    return exit_status(lambda: run_job(job["verb"], job["settings"]))


if __name__ == "__main__":
    sys.exit(main())
