from collections import deque
from types import SimpleNamespace

import pytest

from canter.envs.user_code.changes import Changes


@pytest.mark.parametrize("kind", [list, set, deque])
def test_a_hook_that_changes_a_collection_in_place_has_changed_the_task(kind):
    env = SimpleNamespace(levels=kind([1, 2]))
    changes = Changes(lambda *_: [], env)
    assert not changes.has_changed()
    env.levels.remove(1)
    assert changes.has_changed()
