"""The `popfit` command."""

import signal
import sys

from popfit import _native


def main() -> int:
    # Python's handler would only note the signal, for when the command returns.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.main(["popfit", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
