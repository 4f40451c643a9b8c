"""Starts the `ulna` program that a wheel holds.

It lies outside the package, so that starting it does not import NumPy.
"""

import os
import signal
import sys

MISSING = (
    "ulna: this package was built from source where the command's libraries were missing.\n"
    "Install those that docs/building.md lists, and then build the package again."
)


def main() -> int | str:
    package = os.path.join(os.path.dirname(__file__), "ulna")
    program = os.path.join(package, "ulna.exe" if sys.platform == "win32" else "ulna")
    if not os.path.exists(program):
        return MISSING
    if sys.platform == "win32":
        import subprocess

        signal.signal(signal.SIGINT, lambda *_: None)  # the program gets Ctrl-C too
        os.environ["PATH"] = f"{package}.libs;{os.environ.get('PATH', '')}"
        return subprocess.call([program, *sys.argv[1:]])
    else:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # which Python ignores
        os.execv(program, [program, *sys.argv[1:]])
