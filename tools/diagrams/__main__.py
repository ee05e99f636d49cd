"""Write the diagrams: python -m tools.diagrams"""

from labsupport.checking.course import INSTALLED
from tools.diagrams import drawings

if __name__ == "__main__":
    drawn = drawings()
    for path in (INSTALLED / "diagrams").glob("*.svg"):
        path.unlink()
    for name, svg in drawn.items():
        (INSTALLED / "diagrams" / name).write_text(svg, encoding="utf-8", newline="\n")
