import os
from contextlib import closing
from operator import attrgetter

import pytest

from tests.models.export.engines import EMBEDDED_ENGINES, EXTERNAL_ENGINES


@pytest.fixture(
    scope="module", params=EMBEDDED_ENGINES + EXTERNAL_ENGINES, ids=attrgetter("dialect")
)
def engine(request, tmp_path_factory):
    """Each SQL engine. With `TEST_SQL_ENGINES=all`, a missing engine is an error."""
    if request.param in EXTERNAL_ENGINES and os.environ.get("TEST_SQL_ENGINES") != "all":
        pytest.skip(f"needs {request.param.dialect}; run pytest through .ci/with-sql-engines")
    with closing(request.param(tmp_path_factory.mktemp(request.param.dialect))) as instance:
        yield instance
