"""Work on whole notebooks: the learner's copy, verifying, grading and exporting."""

import sys

# If it can, nbformat's validator imports this parser of IRIs. That takes a second, for no use.
sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
