"""Holds every report that a test reads to the JSON Schema that ships."""

from __future__ import annotations

import json
import warnings
from typing import Any

from harness.backend import ROOT

SCHEMA = json.loads((ROOT / "docs/report.schema.json").read_text())


def check_report(document: dict[str, Any]) -> None:
    try:
        import jsonschema
    except ImportError:
        # The GPU tests run on the user's own Python.
        warnings.warn("jsonschema is not installed, so reports are not checked against the schema", stacklevel=1)
        return
    jsonschema.Draft202012Validator(SCHEMA).validate(document)
