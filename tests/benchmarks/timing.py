"""Time a call and its peers in one process, after checking that their results agree."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

MAX_ROUND_COUNT = 51


@dataclass(frozen=True)
class Job:
    name: str
    call: Callable
    peers: dict[str, Callable]
    # Maps the result of `call` or of a peer to numbers that must be equal for all of them.
    extract_values: Callable
    target_ratio: float | None = None
    relative_tolerance: float = 1e-9
    # Only decodes the input file. It is timed and reported, but is not a peer.
    decode_input: Callable | None = None
    # "eager", "lazy" or "scan", for a job that exists once per interface.
    interface: str | None = None

    @property
    def label(self):
        return f"{self.name} ({self.interface})" if self.interface else self.name


@dataclass(frozen=True)
class Timings:
    """Median durations of one job."""

    call_seconds: float
    # By peer name, fastest first.
    peer_seconds: dict[str, float]
    decode_seconds: float | None

    @property
    def ratio(self):
        return min(self.peer_seconds.values()) / self.call_seconds


def assert_results_agree(job):
    """Run `job.call` and each peer once, which also warms them up, and compare their results."""
    expected = np.asarray(job.extract_values(job.call()), float)
    assert expected.size, f"{job.label}: `extract_values` returned no values"
    for peer_name, peer in job.peers.items():
        np.testing.assert_allclose(
            np.asarray(job.extract_values(peer()), float),
            expected,
            rtol=job.relative_tolerance,
            atol=1e-12,
            err_msg=f"{job.label}: {peer_name}",
            strict=True,
        )


def time_job(job, max_seconds, min_round_count):
    """Return the `Timings` of `job`.

    Each round runs every callable once, so that noise affects all of them equally. After
    `min_round_count` rounds, no round starts once `max_seconds` have passed.
    """
    functions = [job.call, *job.peers.values(), *filter(None, [job.decode_input])]
    durations = defaultdict(list)
    deadline = time.perf_counter() + max_seconds
    for round_index in range(max(MAX_ROUND_COUNT, min_round_count)):
        if round_index >= min_round_count and time.perf_counter() >= deadline:
            break
        for function in functions:
            start = time.perf_counter()
            function()
            durations[function].append(time.perf_counter() - start)

    medians = {function: statistics.median(values) for function, values in durations.items()}
    peer_names = sorted(job.peers, key=lambda name: medians[job.peers[name]])
    peer_seconds = {name: medians[job.peers[name]] for name in peer_names}
    return Timings(medians[job.call], peer_seconds, medians.get(job.decode_input))
