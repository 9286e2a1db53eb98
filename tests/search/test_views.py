from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest

from canter.search.copying import Copier
from canter.search.luck import Luck


@pytest.mark.parametrize("order", "CF")
def test_a_move_through_a_view_reaches_the_board_in_a_copy_of_a_copy(order):
    board = np.zeros((2, 3), order=order)
    game = SimpleNamespace(
        board=board, rows=list(board), mirror=board[:, ::-1], other=deepcopy(board)
    )
    copier = Copier(game, Luck())
    twin = copier.copy(copier.first)
    twin.rows[1][0], twin.mirror[0, 0] = 1, 2
    assert twin.board.tolist() == [[0, 0, 2], [1, 0, 0]]
    assert not (board.any() or copier.first.board.any() or twin.other.any())
