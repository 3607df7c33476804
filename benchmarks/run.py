"""Times every interface beside its peers, and writes the figures into docs/performance.md.

DATA holds pcap files under captures/, and CIC-IDS2017 samples under flows/cic/. It needs root, Redis, nmap,
tcpdump, softflowd, nfpcapd, and the packages nfstream and cicflowmeter.
"""

import argparse
import contextlib
import io
import pkgutil
import re
import tempfile
import time
from pathlib import Path

from measure import PAGE, Run

PARTS = {
    "files": "files:shapes",
    "formats": "files:formats",
    "scaling": "files:scaling",
    "start-up": "files:start_up",
    "flow-files": "flow_files:main",
    "frame": "frame:main",
    "http": "http_load:main",
    "console": "console:main",
    "live": "live:main",
    "redis": "transport:throughput",
    "training": "recipes:main",
    "soak": "transport:soak",
}
NEED_NO_INPUT = ("frame", "console", "live")


def record(part: str, tables: str) -> None:
    marked = re.compile(rf"(?<=<!-- {part} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    page, count = marked.subn(lambda _: f"\n{tables}\n\n", PAGE.read_text(encoding="utf-8"), 1)
    assert count == 1, f"{PAGE} has no place for {part}"
    PAGE.write_text(page, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all but soak by default"
    )
    parser.add_argument(
        "--trial", action="store_true", help="for tuning: other and smaller inputs, and nothing recorded"
    )
    given = parser.parse_intermixed_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    for part in given.parts or [part for part in PARTS if part != "soak"]:
        began, measure = time.monotonic(), pkgutil.resolve_name(PARTS[part])
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as printed:
            measure(*[] if part in NEED_NO_INPUT else [Run(given.data, Path(folder), given.trial)])
        tables = printed.getvalue().strip()
        print(f"## {part}, in {time.monotonic() - began:.0f} s\n\n{tables}\n", flush=True)
        if not given.trial:
            record(part, tables)


if __name__ == "__main__":
    main()
