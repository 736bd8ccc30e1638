"""Runs benchmarks. Each file here has a `run()` that yields its results."""

import importlib
import pkgutil
import sys

import benchmarks

VERDICTS = {True: "met", False: "MISSED", None: ""}


def main(names):
    known = [found.name for found in pkgutil.iter_modules(benchmarks.__path__)]
    known.remove("__main__")
    if unknown := set(names) - set(known):
        sys.exit(f"No benchmark {', '.join(unknown)}. There are: {', '.join(known)}.")
    for name in names or known:
        print(f"\n{name}")
        for result in importlib.import_module(f"benchmarks.{name}").run():
            target = f"  (target: {result.target}) {VERDICTS[result.met]}" if result.target else ""
            print(f"  {result.work}: {result.measured}{target}", flush=True)


main(sys.argv[1:])
