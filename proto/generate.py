"""Regenerate the Python code beside the .proto files: `python -m rackfit.proto.generate [--check]`."""

import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent


def generated() -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        outputs = [f"--{kind}_out={folder}" for kind in ("python", "pyi", "grpc_python")]
        sources = [f"rackfit/proto/{path.name}" for path in HERE.glob("*.proto")]
        subprocess.run(
            [sys.executable, "-m", "grpc_tools.protoc", f"-Irackfit/proto={HERE}", *outputs, *sources], check=True
        )
        return {path.name: path.read_text() for path in Path(folder).rglob("*.py*")}


def main(check: bool) -> int:
    stale = {
        name: text
        for name, text in generated().items()
        if not (HERE / name).exists() or (HERE / name).read_text() != text
    }
    for name, text in stale.items():
        if check:
            print(f"proto/{name} is stale. Run: python -m rackfit.proto.generate", file=sys.stderr)
        else:
            (HERE / name).write_text(text)
    return int(check and bool(stale))


if __name__ == "__main__":
    sys.exit(main("--check" in sys.argv))
