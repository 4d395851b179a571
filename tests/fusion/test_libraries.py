"""Calls are followed into other people's code, which gives what it gives without."""

import numpy as np
import pytest

from tests.fusion.comparing import check, operations_in, sample


def test_real_library_functions():
    special, stats, ndimage = (pytest.importorskip(f"scipy.{name}") for name in ("special", "stats", "ndimage"))
    from scipy import fft, integrate, linalg, signal, spatial

    functions = [
        *(special.softmax, special.logsumexp, special.log_softmax, special.expit, stats.zscore, stats.skew),
        *(stats.norm.logpdf, stats.rankdata, ndimage.laplace, fft.rfft, linalg.svdvals, integrate.trapezoid),
        *(integrate.simpson, signal.detrend, spatial.distance.pdist, lambda a: ndimage.gaussian_filter(a, 1)),
        *(np.linalg.norm, np.gradient, np.var, np.nanmean, np.median, np.corrcoef, np.unique, np.linalg.qr),
        *(lambda a: np.pad(a, 1), lambda a: np.einsum("ij,ij->i", a, a), lambda a: np.histogram(a), np.nan_to_num),
    ]
    for function in functions:
        check(function, sample("f8", (300, 80), 1))
        assert check(lambda a: function(a * 2 + 1), sample("f8", (300, 80), 1))  # noqa: B023


def test_real_scikit_learn_and_pandas():
    pandas = pytest.importorskip("pandas")
    pytest.importorskip("sklearn")
    from sklearn import cluster, decomposition, linear_model, metrics, preprocessing

    functions = [
        *(preprocessing.scale, preprocessing.normalize, metrics.pairwise.rbf_kernel, metrics.pairwise_distances),
        lambda a: metrics.mean_squared_error(a, a * 2),
        lambda a: decomposition.PCA(2, svd_solver="full").fit_transform(a),
        lambda a: linear_model.Ridge().fit(a, a[:, 0]).predict(a),
        lambda a: cluster.KMeans(2, n_init=1, random_state=0).fit_predict(a),
        lambda a: (pandas.DataFrame(a) * a).sum().to_numpy(),
        lambda a: (a[:, 0] + pandas.Series(a[:, 1])).to_numpy(),
    ]
    for function in functions:
        check(function, sample("f8", (300, 80), 1))
        assert check(lambda a: function(a * 2 + 1), sample("f8", (300, 80), 1))  # noqa: B023


def test_the_work_inside_a_library_is_fused(x):
    integrate, signal = (pytest.importorskip(f"scipy.{name}") for name in ("integrate", "signal"))
    assert {"add", "multiply"} <= set(operations_in(check(integrate.trapezoid, x)))
    check(lambda a: signal.welch(a)[1], x)


@pytest.mark.parametrize("kind", [np.ma.array, np.matrix, lambda a: a.view(np.recarray), lambda a: a.astype("m8[s]")])
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_other_kinds_of_array_behave_as_they_do(grid, kind):
    assert check(lambda a: np.asarray((kind(a * 2) * 2).sum(0)), grid)
