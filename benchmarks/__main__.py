"""Run benchmarks and write what they print into docs/benchmarks.md: `python -m benchmarks [PART]...`

What a script prints on stdout goes into the page. Its further figures go to stderr.
"""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

from matchwright.errors import suggest
from matchwright.files import write_bytes

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
_BLOCK = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_MODULES = {
    "logs": "real_logs",
    "tuner_policies": "tuner.policies",
}  # every other part has a module of its own name


def hardware() -> str:
    cpu_info = Path("/proc/cpuinfo")
    text = cpu_info.read_text() if cpu_info.exists() else ""
    model = re.search(r"model name\s*: (.*)", text)
    vectors = "AVX-512" if " avx512f" in text else "AVX2" if " avx2" in text else platform.machine()
    name = model[1] if model else platform.processor()
    return f"{os.cpu_count()} cores of {name} ({vectors}), {platform.system()}"


def publish(part: str, printed: str) -> None:
    page, machine = PAGE.read_text(), hardware()
    where = "" if machine in page.partition("\n## ")[0] else f" on {machine}"
    block = f"{printed.strip()}\n\nFrom `python -m benchmarks {part}`{where}.\n"
    page = _BLOCK.sub(lambda old: f"{old[1]}{block}{old[3]}" if old[2] == part else old[0], page)
    write_bytes(PAGE, page.encode())


def main() -> None:
    known = [name for _, name, _ in _BLOCK.findall(PAGE.read_text())]
    parts = sys.argv[1:] or known
    for part in parts:
        if part not in known:
            sys.exit(f"error: there is no benchmark {part!r}. {suggest(part, known)}")
    failed = []
    for part in parts:
        print(f"== {part}", flush=True)
        module = f"benchmarks.{_MODULES.get(part, part)}"
        done = subprocess.run([sys.executable, "-m", module], stdout=subprocess.PIPE, text=True)
        print(done.stdout)
        if done.returncode:
            failed.append(part)
        else:
            publish(part, done.stdout)
    if failed:
        sys.exit(f"These failed, and keep their earlier figures: {', '.join(failed)}")


if __name__ == "__main__":
    main()
