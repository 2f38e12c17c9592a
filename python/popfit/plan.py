"""Where a model's memory goes."""

import html
import json
from typing import Any

from popfit import _native


class Plan:
    """The report of `popfit plan`. It prints as that text, and a notebook shows its web page."""

    def __init__(self, native: _native.Plan, title: str) -> None:
        self._native, self._title = native, title

    @property
    def arena_bytes(self) -> int:
        """The size of the arena."""
        return int(self.to_dict()["arena_bytes"])

    def to_dict(self) -> dict[str, Any]:
        """What `popfit plan --json` prints."""
        return dict(json.loads(self._native.json()))

    def to_html(self) -> str:
        """The whole page that `popfit plan --html` writes."""
        return self._native.html(self._title)

    def __repr__(self) -> str:
        return self._native.text()

    def _repr_html_(self) -> str:
        # The frame keeps the page's styles out of the notebook's.
        page = html.escape(self.to_html())
        return f'<iframe sandbox="allow-scripts" style="width:100%;height:720px;border:0" srcdoc="{page}"></iframe>'
