from argparse import Namespace
from importlib.resources import files
from pathlib import Path

from retryproof.errors import UsageError

_TEST = """from refunds_adapter import Refunds

from retryproof import certification

test_refunds = certification(Refunds)
"""


def run(arguments: Namespace) -> int:
    folder = Path(arguments.folder, "chaos")
    adapter = files("retryproof.cli.templates").joinpath(f"{arguments.backend}_adapter.py")
    # In a package, pytest puts the folder above on the path instead of this one.
    test = _TEST.replace("from ", "from chaos.", (folder / "__init__.py").exists())
    texts = {folder / "refunds_adapter.py": adapter.read_text(), folder / "test_refunds.py": test}
    for path in texts:
        if path.exists():
            raise UsageError(f"{path} exists already, so nothing was written")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            path.write_text(text)
            print(f"wrote {path}")
    except OSError as error:
        raise UsageError(f"{error.filename}: {error.strerror}") from None
    print(f"\nRun it:\n  retryproof certify {folder / 'refunds_adapter.py'}:Refunds")
    print(f"  pytest {folder}")
    return 0
