import pytest

from pyws._formats import arrays, own
from tests.formats.libraries import FORMATS, library


@pytest.fixture(params=FORMATS)
def suffix(request):
    library(request.param)
    return request.param


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(arrays, "PIECE_BYTES", 1000)
    monkeypatch.setattr(own, "STEP", 100)
