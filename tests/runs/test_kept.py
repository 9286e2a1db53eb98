import pytest

from canter.runs.kept import kept_file, kept_steps, thin


@pytest.mark.parametrize(
    ("present", "left"),
    [
        ([100, 200, 300, 301], [100, 200, 301]),
        ([100, 110, 300, 400], [100, 300, 400]),
        ([100, 500], [500]),
    ],
)
def test_one_of_the_closest_two_goes_and_never_the_newest(present, left, tmp_path):
    for steps in present:
        kept_file(tmp_path, steps).touch()
    thin(tmp_path, len(left), present[-1])
    assert kept_steps(tmp_path) == left
