import numpy as np
import pytest

from canter.runs.figures import ShownFigure, scale_to_fit


def drawn(values):
    axes = ShownFigure().add_subplot()
    axes.plot(values)
    scale_to_fit(axes)
    axes.figure.draw_without_rendering()
    return axes


@pytest.mark.parametrize("outlier", [-1e4, 1e10])
def test_an_outlier_is_shown_and_does_not_flatten_the_rest(outlier):
    axes = drawn([outlier, *np.linspace(-100, -13, 30)])
    to_axes = axes.transData + axes.transAxes.inverted()
    far, low, high = (to_axes.transform((0, value))[1] for value in (outlier, -100, -13))
    assert 0 < far < 1 and high - low > 0.2 and "logarithmic" in axes.get_ylabel()


def test_an_ordinary_curve_keeps_its_linear_axis():
    assert drawn([20, *[500] * 30]).get_yscale() == drawn([*[0] * 30, 1]).get_yscale() == "linear"
