"""Compiles every cpp block of README.md and docs/.

Blocks that include the same headers of ours are compiled as one unit, each in its own namespace.
So are all that include the whole library.
Usage: compile_examples.py MISSING COMPILER [FLAG...]
MISSING is a regular expression for the includes whose libraries are not installed.
"""

import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^ *```(?:cpp|c\+\+)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
INCLUDE = re.compile(r'^ *#include [<"](.*)[>"].*$', re.MULTILINE)
WHOLE_LIBRARY = frozenset({"bilevel/bilevel.hpp"})


@dataclass
class Block:
    page: Path
    line: int
    code: str


def blocks() -> list[Block]:
    found = []
    for page in sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/**/*.md")]):
        text = page.read_text(encoding="utf-8")
        for match in BLOCK.finditer(text):
            found.append(Block(page, text.count("\n", 0, match.start(1)) + 1, match[1]))
    return found


def unit(members: list[Block]) -> str:
    includes = dict.fromkeys(name for block in members for name in INCLUDE.findall(block.code))
    lines = [f"#include <{name}>" for name in includes]
    for number, block in enumerate(members):
        lines += [f"namespace block_{number} {{", f'#line {block.line} "{block.page}"']
        lines += [INCLUDE.sub("", block.code), "}"]
    return "\n".join(lines)


def main() -> int:
    missing, *compiler = sys.argv[1:]
    groups: dict[frozenset[str], list[Block]] = defaultdict(list)
    for block in blocks():
        includes = INCLUDE.findall(block.code)
        if any(re.search(missing, name) for name in includes):
            print(f"{block.page}:{block.line}: left out, as its library is missing")
        else:
            ours = frozenset(name for name in includes if "bilevel/" in name)
            groups[ours & WHOLE_LIBRARY or ours].append(block)

    command = [*compiler, "-Wno-return-type", "-x", "c++", "-"]
    failures = sum(
        subprocess.run(command, input=unit(members).encode(), check=False).returncode != 0
        for members in groups.values()
    )
    print(f"{sum(map(len, groups.values()))} blocks in {len(groups)} units; {failures} failed")
    return int(failures > 0 or not groups)


if __name__ == "__main__":
    sys.exit(main())
