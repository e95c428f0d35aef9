"""report.html: one self-contained page about a `generate` or `mine` run."""

from .page import write_report

__all__ = ["write_report"]
