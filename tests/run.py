"""Run cmocka programs and pytest files side by side, and add up their individual tests.

A suite that crashes, hangs or reports nothing counts as a failure, whatever it printed before.
"""

import argparse
import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

TESTS_DIR = Path(__file__).resolve().parent
EXIT_SKIPPED = 77  # Automake's convention for a program that cannot run here.
EXCERPT_LINES = 80
SUITES_NAMED = 3
NO_GPU = "no GPU"
CMOCKA_PROGRESS = re.compile(r"\[ +(RUN|OK) +\]")


@dataclass
class Counts:
    passed: int = 0
    failed: int = 0
    skips: Counter[str] = field(default_factory=Counter)  # by reason

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.passed + other.passed, self.failed + other.failed, self.skips + other.skips
        )

    def __str__(self) -> str:
        return f"{self.passed} passed, {self.failed} failed, {self.skips.total()} skipped"


@dataclass
class Result:
    name: str
    counts: Counts
    output: str
    seconds: float


def execute(command: list[str], timeout_s: float) -> tuple[int, str]:
    """Exit status and output of COMMAND. No daemon that it started outlives it."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
        note = ""
        try:
            process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            note = f"\nkilled after {timeout_s:g} s"
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        status = process.wait()
        log.seek(0)
        return status, log.read() + note


def run_cmocka(program: Path, timeout_s: float) -> tuple[int, str, Counts]:
    status, output = execute([str(program)], timeout_s)
    if status == EXIT_SKIPPED and os.environ.get("GEMMD_TEST_REQUIRE_GPU") != "1":
        return 0, output, Counts(skips=Counter([NO_GPU]))
    preamble, *tests = output.split("[ RUN      ]")
    passed = output.count("[       OK ]")
    usual = NO_GPU if f"{NO_GPU}:" in preamble else "no reason given"
    skips: Counter[str] = Counter()
    for test in tests:
        if "[  SKIPPED ]" in test.partition("[==========]")[0]:
            given = re.search(r"(?m)^skipped: (.+)", test)
            skips[given[1] if given else usual] += 1
    return status, output, Counts(passed, len(tests) - passed - skips.total(), skips)


def run_pytest(file: Path, timeout_s: float) -> tuple[int, str, Counts]:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        command = [sys.executable, "-B", "-m", "pytest", "-q", "--tb=short", str(file)]
        command += ["-p", "no:cacheprovider", f"--junitxml={report}"]
        status, output = execute(command, timeout_s)
        cases = ElementTree.parse(report).iter("testcase") if report.exists() else []
        outcomes = [{child.tag: child.get("message", "") for child in case} for case in cases]
    counts = Counts()
    for outcome in outcomes:
        if outcome.keys() & {"failure", "error"}:
            counts.failed += 1
        elif "skipped" in outcome:
            # What follows a colon is detail, such as a daemon's log.
            counts.skips[outcome["skipped"].partition(": ")[0]] += 1
        else:
            counts.passed += 1
    return status, output, counts


def run_suite(suite: Path, timeout_s: float) -> Result:
    start = time.monotonic()
    run = run_pytest if suite.suffix == ".py" else run_cmocka
    status, output, counts = run(suite, timeout_s)
    if status != 0 or counts == Counts():
        counts.failed = max(counts.failed, 1)
        output += f"\nexit status {status}"
    return Result(suite.name, counts, output, time.monotonic() - start)


def excerpt(output: str) -> str:
    """Both ends of a failed suite's output, without the tests that passed."""
    lines = output.splitlines()
    kept = [
        line
        for line, following in zip(lines, [*lines[1:], ""], strict=True)
        if not (CMOCKA_PROGRESS.match(line) and "[       OK ]" in line + following)
    ]
    if len(kept) > EXCERPT_LINES:
        half = EXCERPT_LINES // 2
        kept[half:-half] = [f"... {len(kept) - EXCERPT_LINES} more lines ..."]
    return "\n".join(f"    {line}" for line in kept)


def report(result: Result, log_dir: Path | None) -> None:
    verdict = "FAIL" if result.counts.failed else "PASS" if result.counts.passed else "SKIP"
    print(f"{verdict}: {result.name:<26} {result.counts} ({result.seconds:.1f} s)", flush=True)
    if result.counts.failed:
        print(excerpt(result.output), flush=True)
    if log_dir:
        log_dir.mkdir(parents=True, exist_ok=True)
        (log_dir / f"{result.name}.log").write_text(result.output)


def report_skips(results: list[Result], total: Counts) -> None:
    if total.skips:
        print("Skipped:")
    for reason, count in total.skips.most_common():
        names = sorted(result.name for result in results if reason in result.counts.skips)
        if len(names) > SUITES_NAMED + 1:
            names[SUITES_NAMED:] = [f"{len(names) - SUITES_NAMED} more suites"]
        print(f"{count:>6}  {reason} ({', '.join(names)})")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", help="cmocka programs, relative to the build folder")
    parser.add_argument("--build-dir", type=Path, required=True)
    parser.add_argument("--log-dir", type=Path, help="keep each suite's whole output here")
    parser.add_argument("--scripts", default="integration/test_*.py", help="pytest files in tests/")
    parser.add_argument("--only", default="", help="run suites whose name holds one of these words")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--timeout-s", type=float, default=300, help="limit for each suite")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    build_dir = arguments.build_dir.resolve()
    os.environ["GEMMD_BUILD_DIR"] = str(build_dir)
    os.environ["CMOCKA_MESSAGE_OUTPUT"] = "stdout"

    suites = sorted(TESTS_DIR.glob(arguments.scripts))
    suites += [build_dir / program for program in arguments.programs]
    words = arguments.only.split() or [""]
    suites = [suite for suite in suites if any(word in suite.name for word in words)]
    if not suites:
        sys.exit(f"no suite matches '{arguments.only}'")

    results = []
    pool = ThreadPoolExecutor(arguments.jobs)
    try:
        for job in as_completed(pool.submit(run_suite, s, arguments.timeout_s) for s in suites):
            report(job.result(), arguments.log_dir)
            results.append(job.result())
    finally:
        pool.shutdown(cancel_futures=True)
    total = sum((result.counts for result in results), Counts())
    report_skips(results, total)
    print(total)
    return 1 if total.failed else 0


if __name__ == "__main__":
    sys.exit(main())
