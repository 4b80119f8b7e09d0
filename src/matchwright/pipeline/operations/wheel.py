"""The installed Matchwright as a wheel. A published model carries it, since no index has the package."""

import base64
import hashlib
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import matchwright

WHEEL = f"wheels/matchwright-{matchwright.__version__}-py3-none-any.whl"
"""Its place in a model's folder."""

_TAGS = "Wheel-Version: 1.0\nGenerator: matchwright\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write_wheel(target: Path) -> None:
    package, info = Path(matchwright.__file__).parent, f"matchwright-{matchwright.__version__}.dist-info"
    files = {
        path.relative_to(package.parent).as_posix(): path.read_bytes()
        for path in sorted(package.rglob("*"))
        if path.is_file() and "__pycache__" not in path.relative_to(package).parts
    }
    files[f"{info}/METADATA"] = (distribution("matchwright").read_text("METADATA") or "").encode()
    files[f"{info}/WHEEL"] = _TAGS.encode()
    record = [f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    target.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
