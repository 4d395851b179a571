"""Calls into SciPy, scikit-learn and pandas. Each imports its library itself, so peak memory counts only that one."""

import numpy as np


def _matrix(rows, columns):
    return np.random.default_rng(0).standard_normal((rows, columns))


def scipy_softmax():
    from scipy import special

    x = _matrix(2000, 500)
    return lambda: float(special.log_softmax(x, axis=1)[0, 0] + special.logsumexp(x))


def scipy_norm_logpdf():
    from scipy import stats

    x = _matrix(500_000, 1)
    return lambda: float(stats.norm.logpdf(x, 1, 2).sum())


def scipy_fftconvolve():
    from scipy import signal

    image, kernel = _matrix(768, 768), _matrix(31, 31)
    return lambda: float(signal.fftconvolve(image, kernel, "same")[5, 5])


def scipy_sparse_cg():
    from scipy import sparse
    from scipy.sparse.linalg import cg

    n = 200_000
    matrix = sparse.diags([-1.0, 2.5, -1.0], [-1, 0, 1], (n, n), format="csr")
    return lambda: float(cg(matrix, np.ones(n), maxiter=15)[0][0])


def sklearn_scaler():
    from sklearn.preprocessing import StandardScaler

    x = _matrix(50_000, 40)
    return lambda: float(StandardScaler().fit_transform(x)[0, 0])


def sklearn_mixture():
    from sklearn.mixture import GaussianMixture

    x = _matrix(40_000, 16)
    model = GaussianMixture(4, random_state=0).fit(x[:2000])
    return lambda: float(model.score(x))


def sklearn_kmeans():
    from sklearn.cluster import KMeans

    x = _matrix(20_000, 20)
    return lambda: float(KMeans(8, n_init=1, max_iter=10, random_state=0).fit(x).inertia_)


def _frame():
    import pandas as pd

    frame = pd.DataFrame(_matrix(500_000, 4), columns=list("abcd"))
    return frame.assign(key=np.random.default_rng(1).integers(0, 1000, len(frame)))


def pandas_arithmetic():
    frame = _frame()
    return lambda: float(((frame.a - frame.b) ** 2 / (frame.c.abs() + 1)).where(frame.d > 0, 0).sum())


def pandas_groupby():
    frame = _frame()
    return lambda: float(frame.groupby("key").transform("mean").iloc[0, 0])


def pandas_rolling():
    frame = _frame()
    return lambda: float(frame.a.rolling(50).std().iloc[-1] + frame.b.pct_change().iloc[-1])


LIBRARY_CALLS = {
    call.__name__: call
    for call in (
        scipy_softmax,
        scipy_norm_logpdf,
        scipy_fftconvolve,
        scipy_sparse_cg,
        sklearn_scaler,
        sklearn_mixture,
        sklearn_kmeans,
        pandas_arithmetic,
        pandas_groupby,
        pandas_rolling,
    )
}
