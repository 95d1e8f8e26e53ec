import re
from contextlib import ExitStack
from dataclasses import replace

import polars as pl
import pytest

import polars_probest as pp
from polars_probest.execution.config import get_config, use_config
from tests.helpers import create_streaming_frame


@pytest.fixture
def configure():
    """`configure(**fields)` overrides `ExecutionConfig` until the end of the test."""
    with ExitStack() as stack:
        yield lambda **fields: stack.enter_context(use_config(replace(get_config(), **fields)))


LAZY_CALLS = ["joint", "marginal", "cond", "hist", "rate", "compare", "with_rate", "quantiles"]


def collect_table(result):
    """Collect `result`. The error of a plain lazy plan is converted to `ProbError`.

    A plan without a Python function can only raise Polars' `InvalidOperationError`. From any other
    plan, and from the call itself, that type is a fault and propagates.
    """
    try:
        return result.lazy().collect()
    except pl.exceptions.InvalidOperationError as error:
        if re.search("PYTHON|python_udf|MAP_GROUPS", result.explain(optimized=False)):
            raise
        raise pp.ProbError(str(error)) from error


@pytest.fixture(params=["eager-polars", "eager-kernel", "lazy-polars", "lazy-kernel"])
def prob(request):
    """`prob(frame)` is `frame.prob` on one kind of frame and backend, with tables collected."""
    kind, backend = request.param.split("-")

    class Namespace:
        def __init__(self, data):
            frame = pl.DataFrame(data)
            self.frame = create_streaming_frame(frame) if kind == "lazy" else frame

        def __getattr__(self, name):
            def call_method(*args, **options):
                result = getattr(self.frame.prob, name)(*args, backend=backend, **options)
                if name not in LAZY_CALLS:
                    return result
                assert type(result) is type(self.frame)
                table = collect_table(result)
                assert table.schema == result.collect_schema()
                return table

            return call_method

    return Namespace
