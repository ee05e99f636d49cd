"""Which server has which of the commands that came after Redis 7.0."""

import re
from collections.abc import Sequence
from typing import NamedTuple

FIELD_TTLS = "HEXPIRE HPEXPIRE HEXPIREAT HPEXPIREAT HEXPIRETIME HPEXPIRETIME HTTL HPTTL HPERSIST"
# A command, or a command and one of its options, with the first Redis and Valkey to have it.
NEWER: dict[str, tuple[str, str]] = {
    **dict.fromkeys(FIELD_TTLS.split(), ("7.4", "9.0")),
    **dict.fromkeys(["HSETEX", "HGETEX"], ("8.0", "9.0")),
    "HGETDEL": ("8.0", "9.1"),
    **dict.fromkeys(["XACKDEL", "XDELEX"], ("8.2", "")),
    **{f"{c} {o}": ("8.2", "") for c in ("XTRIM", "XADD") for o in ("ACKED", "DELREF", "KEEPREF")},
    **{f"BITOP {o}": ("8.2", "") for o in ("DIFF", "DIFF1", "ANDOR", "ONE")},
    **dict.fromkeys(["DELEX", "DIGEST", "XREADGROUP CLAIM"], ("8.4", "")),
    **{f"SET {o}": ("8.4", "") for o in ("IFNE", "IFDEQ", "IFDNE")},
    "SET IFEQ": ("8.4", "8.1"),
    "MSETEX": ("8.4", "9.1"),
    "DELIFEQ": ("", "9.0"),
    **dict.fromkeys(["XADD IDMP", "XADD IDMPAUTO"], ("8.6", "")),
    "INCREX": ("8.8", "9.2"),
}
# Where a command's options may be, so that a value which is spelt like one is not taken for it.
OPTIONS = {"SET": slice(3, 8), "BITOP": slice(1, 2), "XTRIM": slice(3, 9), "XADD": slice(2, 4)}
OPTIONS["XREADGROUP"] = slice(4, 10)
LUA_CALL = re.compile(r"""\.p?call\s*\(\s*(['"]\w+['"].*)""")


class Version(NamedTuple):
    product: str  # "Redis", "Valkey" or "fakeredis"
    number: str

    def __str__(self) -> str:
        return f"{self.product} {self.number}"

    def is_at_least(self, number: str) -> bool:
        return _parts(self.number) >= _parts(number)

    def lacks(self, feature: str) -> str:
        """What a feature of NEWER needs, as a sentence, if this server is not enough."""
        since = dict(zip(("Redis", "Valkey"), NEWER[feature], strict=True))
        if since.get(self.product) and self.is_at_least(since[self.product]):
            return ""
        needed = " or ".join(f"{product} {number}" for product, number in since.items() if number)
        return f"{feature.replace(' ', ' … ')} needs {needed}, and this is {self}"

    def cannot_run(self, words: Sequence[str], lua: str = "") -> str:
        """Why not, for a command and the script that it runs."""
        calls = [re.split(r"""['"\s]*,['"\s]*|['")]""", call[1:]) for call in LUA_CALL.findall(lua)]
        for call in (words, *calls):
            name = call[0].upper()
            options = (f"{name} {word.upper()}" for word in call[OPTIONS.get(name, slice(0))])
            for feature in (name, *options):
                if feature in NEWER and (why := self.lacks(feature)):
                    return why
        return ""


def _parts(number: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", number)[:2]]
