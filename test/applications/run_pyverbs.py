"""usage: run_pyverbs.py SUITE SCRATCH [NAME...]

Unpacks rdma-core's test suite from SUITE into SCRATCH, runs it, and writes the outcome of every test
to SCRATCH/outcomes.json. The one change is that its rdma_cm connections carry more messages.
"""
import gzip
import json
import sys
import unittest
from pathlib import Path


def unpack(suite: Path, package: Path) -> None:
    package.mkdir()
    for source in suite.glob("*.py*"):
        content = source.read_bytes()
        (package / source.name.removesuffix(".gz")).write_bytes(
            gzip.decompress(content) if source.suffix == ".gz" else content
        )


def lengthen_cm_traffic() -> None:
    """Its ten messages would be over before a direct channel is made, let alone withdrawn."""
    from tests.base_rdmacm import CMResources

    initialise = CMResources.__init__

    def initialise_longer(self: CMResources, *args: object, **kwargs: object) -> None:
        initialise(self, *args, **kwargs)
        self.num_msgs = 1000

    CMResources.__init__ = initialise_longer


class Outcomes(unittest.TestResult):
    def __init__(self) -> None:
        super().__init__()
        self.passed: list[str] = []

    def addSuccess(self, test: unittest.TestCase) -> None:
        self.passed.append(test.id())


def main() -> None:
    suite, scratch, names = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]
    unpack(suite, scratch / "tests")
    sys.path[:0] = [str(scratch), str(scratch / "tests")]
    del sys.argv[1:]
    import args_parser
    import tests

    args_parser.parser.parse_args()
    lengthen_cm_traffic()
    loader = unittest.defaultTestLoader
    outcomes = Outcomes()
    (loader.loadTestsFromNames(names) if names else loader.loadTestsFromModule(tests)).run(outcomes)
    report = {
        "passed": outcomes.passed,
        "skipped": {test.id(): reason for test, reason in outcomes.skipped},
        "failed": {test.id(): trace for test, trace in outcomes.failures + outcomes.errors},
    }
    (scratch / "outcomes.json").write_text(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
