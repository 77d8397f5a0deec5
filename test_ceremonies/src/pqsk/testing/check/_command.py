"""The arguments of `pqsk-kit check`, and its run from the first question to the exit status."""

import argparse
import json
import os
import shlex
import shutil
import sys
from contextlib import ExitStack, redirect_stdout
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import TextIO
from urllib.parse import urlsplit

from ..._input import printable
from .._site import Site
from ._cases import cases
from ._judge import Case, Result, run_cases
from ._reach import MAX_REQUESTS, Adapter, Limits, Reach, Unusable, is_loopback
from ._report import Report, row
from ._signers import ALGORITHMS
from ._steps import Steps
from ._tester import Tester

DESCRIPTION = f"""\
Register and sign in on a site of yours, rightly and wrongly, and report what it
wrongly accepts or refuses. This leaves accounts named check-... on the site, and
sends at most {MAX_REQUESTS} requests. With neither --adapter nor --steps, the site must serve
/api/register/start and the other three routes of pqsk serve."""

EPILOG = """\
An adapter is a Python file. Each call gets a new visitor, and a status of 400 or
more, a failed assert or a result of False is a refusal:

  def register(site, name, key):
      options = site.post("/register/options", {"username": name})
      site.post("/register", key(options))

  def sign_in(site, name, key):
      options = site.post("/login/options", {"username": name})
      return site.post("/login", key(options))["verified"]

`site` also has get(path), post(path, form={...}), cookie(name), headers and url.
A file of steps has register(page, name) and sign_in(page, name), for a Playwright
page that is open at the URL. Either file may add sign_in_nameless, without `name`.

Exit status: 0 no check failed, 1 one did, 2 the checks could not run."""


def add_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("url", help="the site's address, such as http://localhost:3000")
    way = command.add_mutually_exclusive_group().add_argument
    way("--adapter", metavar="FILE", type=Path, help="functions that call the site's JSON routes")
    way("--steps", metavar="FILE", type=Path, help="Playwright steps that use the site's pages")
    for flag, verb in ("--only", "run only"), ("--skip", "leave out"):
        text = f"{verb} this check, or these, as in 'sign-in/*'; repeatable"
        add(flag, metavar="CHECK", action="append", default=[], help=text)
    add("--json", action="store_true", help="print JSON in place of the table")
    add("--junit", metavar="FILE", type=Path, help="also write JUnit's XML")
    add("--rate", metavar="N", type=float, help="requests a second: 200 on loopback, or else 5")
    add("--yes", action="store_true", help="visit hosts beyond this machine without asking")


def check(arguments: argparse.Namespace) -> int:
    words = ["pqsk-kit", "check", arguments.url]
    for flag in "adapter", "steps", "rate":
        words += [f"--{flag}", str(value)] if (value := getattr(arguments, flag)) else []
    report = Report(arguments.url, shlex.join(words))
    table = None if arguments.json else sys.stdout
    with ExitStack() as stack:
        junit = arguments.junit and stack.enter_context(arguments.junit.open("wb"))
        try:
            with redirect_stdout(sys.stderr):  # A tester's file may print.
                _run(arguments, report, table)
        except (Unusable, ValueError) as error:
            report.error = str(error)
        except KeyboardInterrupt:
            report.error = "interrupted"
        if junit:
            junit.write(report.to_junit())
    if arguments.json:
        print(json.dumps(report.to_json(), indent=2))
    elif report.results:
        print(f"\n{report.ending()}", flush=True)
    if report.status == 2:
        cause = report.error or "honest ceremonies failed beside some checks, so they are undecided"
        print(f"error: {printable(cause)}", file=sys.stderr)
    return report.status


def _run(arguments: argparse.Namespace, report: Report, table: TextIO | None) -> None:
    url = arguments.url.strip()
    host = urlsplit(Site(url).origin).hostname or ""
    for pattern in arguments.only + arguments.skip:
        if not any(_matches(case, [pattern]) for case in cases(list(ALGORITHMS))):
            raise Unusable(f"no check is named {pattern}")
    if arguments.rate is not None and not arguments.rate > 0:
        raise Unusable("--rate must be more than 0")
    consent = cache(lambda host: arguments.yes or _ask(host))
    limits = Limits(arguments.rate or (200 if is_loopback(host) else 5), consent)
    limits.require_consent(url)

    with ExitStack() as stack:
        stack.callback(lambda: setattr(report, "requests", limits.requests))
        reach: Reach
        if arguments.steps:
            confined = is_loopback(host) and not arguments.yes
            reach = stack.enter_context(Steps(url, limits, arguments.steps, confined))
        else:
            reach = Adapter(url, limits, arguments.adapter)
        print(f"Checking {printable(url)}. This leaves accounts named check-... on the site.")
        tester = Tester(reach)
        tester.begin()
        report.offered = tester.offered
        chosen = [
            case
            for case in cases(list(ALGORITHMS) if arguments.only else tester.offered)
            if _matches(case, arguments.only or ["*"]) and not _matches(case, arguments.skip)
        ]
        if not chosen:
            raise Unusable("--only and --skip leave no check to run")
        try:
            for result in run_cases(tester, chosen):
                report.results.append(result)
                _show(result, table, f"{len(report.results)} of {len(chosen)}")
        finally:
            _show(None, table, "")
            left = chosen[len(report.results) :]
            report.results += [Result(case, "skip", "the run ended early") for case in left]
        if tester.waited:
            print(f"The site limits the rate of requests: the run waited {tester.waited} s for it.")


def _matches(case: Case, patterns: list[str]) -> bool:
    return any(fnmatch(case.name.lower(), pattern.strip().lower()) for pattern in patterns)


def _show(result: Result | None, table: TextIO | None, progress: str) -> None:
    """Prints a row of the table, and on a terminal keeps the progress below it."""
    if sys.stderr.isatty():
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
    if result and table:
        colour = table.isatty() and not os.environ.get("NO_COLOR")
        width = shutil.get_terminal_size((120, 0)).columns
        print(row(result, width, colour), file=table, flush=True)
    if sys.stderr.isatty():
        print(progress, end="", file=sys.stderr, flush=True)


def _ask(host: str) -> bool:
    if not sys.stdin.isatty():
        return False
    question = "is not this machine. The check sends it hundreds of requests, and leaves accounts."
    print(f"{printable(host)} {question}\nIs it yours to test? [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
