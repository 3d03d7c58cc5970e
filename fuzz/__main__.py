"""Run the fuzz targets under atheris, one after another."""

import argparse
import subprocess
import sys
from functools import partial
from pathlib import Path

from fuzz import TARGETS, load

_MAX_INPUT_BYTES = 8_192
_HANG_SECONDS = 25
_MAX_RESIDENT_MB = 768


def fuzz(name, seconds, folder):
    """Never returns: libFuzzer ends the process."""
    try:
        import atheris
    except ImportError:
        sys.exit("A long run needs atheris: uv run --dev --with atheris python -m fuzz")
    with atheris.instrument_imports(include=["mantou"]):
        target = load(name)
    corpus = folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    check, max_bytes = target.check, _MAX_INPUT_BYTES
    if sessions := getattr(target, "SESSIONS", None):
        check = partial(sessions.play_round, failure=folder / "failed-life")
        max_bytes = sessions.round_bytes
    for index, seed in enumerate(target.seeds()):
        (corpus / f"seed-{index}").write_bytes(seed)
    words = ("".join(f"\\x{byte:02x}" for byte in token) for token in target.TOKENS)
    (folder / "tokens").write_text("".join(f'"{word}"\n' for word in words))
    options = {
        "max_total_time": seconds,
        "max_len": max_bytes,
        "len_control": 0,
        "timeout": _HANG_SECONDS,
        "rss_limit_mb": _MAX_RESIDENT_MB,
        "dict": folder / "tokens",
        "artifact_prefix": f"{folder}/",
        "print_final_stats": 1,
    }
    flags = [f"-{option}={value}" for option, value in options.items()]
    atheris.Setup([sys.argv[0], *flags, str(corpus)], check)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=int, default=600, help="for each target (600)")
    parser.add_argument("--output", type=Path, default=Path("build/fuzz"), help="(build/fuzz)")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run one saved input")
    arguments = parser.parse_args()
    names = arguments.targets or TARGETS
    if unknown := set(names).difference(TARGETS):
        parser.error(f"no target {unknown.pop()!r}; choose from {', '.join(TARGETS)}")
    if arguments.replay:
        for name in names:
            load(name).check(arguments.replay.read_bytes())
        return
    if len(names) == 1:
        fuzz(names[0], arguments.seconds, arguments.output / names[0])
    shared = [f"--seconds={arguments.seconds}", f"--output={arguments.output}"]
    failed = [n for n in names if subprocess.call([sys.executable, "-m", "fuzz", n, *shared])]
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}. The inputs are under {arguments.output}.")


main()
