"""Copies a game as it stands, in such a way that nothing done to a copy reaches the original."""

import types
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np

from canter.envs.user_code.calling import layers
from canter.errors import CanterError
from canter.search.luck import Luck, is_generator
from canter.search.parts import Path, part_at, parts, put_at
from canter.search.views import copy_views, paths_of_views

WAY_OUT = "Give the game a clone() method, which returns an independent copy of its position."
# PettingZoo's own wrappers that only check a move, or capture what is printed.
_CHECKING = ("OrderEnforcing", "AssertOutOfBounds", "TerminateIllegal", "CaptureStdout")
_OF_A_WINDOW = ("Surface", "Clock", "Font")  # pygame's, which cannot be copied.


def without_checks(env: Any) -> Any:
    """The search makes only legal moves, and these wrappers would double their cost."""
    for layer in layers(env):
        kind = type(layer)
        is_checking = kind.__name__.removesuffix("Wrapper") in _CHECKING
        if not (is_checking and kind.__module__.startswith("pettingzoo.")):
            break
    return layer


class Copier:
    """`first` is a copy of the game. `copy` takes that, or any copy that has been made from it."""

    def __init__(self, env: Any, luck: Luck) -> None:
        self._luck = luck
        theirs = list(parts(env))
        # What all copies share, as a memo for `deepcopy`.
        self._shared: dict[int, Any] = {id(own): own for own in luck.generators}
        for _, value in theirs:
            kind = type(value)
            if kind.__module__.startswith("pygame") and kind.__name__ in _OF_A_WINDOW:
                self._shared[id(value)] = value
        stand_ins = {id(own): luck.in_place_of(own) for _, own in theirs if is_generator(own)}
        self._generators: list[tuple[Path, Any]] = []
        self._views = paths_of_views(theirs)
        self.first = self._copy(env, self._shared | stand_ins)
        self.adopt(self.first, {id(value) for _, value in theirs})
        _refuse_closures(self.first, env)

    def copy(self, env: Any) -> Any:
        twin = self._copy(env, self._shared.copy())
        for path, own in self._generators:  # `clone` may have copied them, and so their future.
            put_at(twin, path, own)
        return twin

    def adopt(self, twin: Any, theirs: Any = ()) -> None:
        """Give a copy the search's generators, and keep it from drawing pictures. `theirs` has the
        id of each part of the real game."""
        found = list(parts(twin))
        spaces = {path: own for path, own in found if isinstance(own, gymnasium.Space)}
        for space in spaces.values() if theirs else ():  # Later copies share the first one's.
            if id(space) not in theirs:
                space._np_random, self._shared[id(space)] = self._luck.generators[0], space
        self._generators = [
            (path, self._luck.in_place_of(own))
            for path, own in found
            if is_generator(own) and path[:-1] not in spaces
        ]
        for path, own in self._generators:
            if id(holder := part_at(twin, path[:-1])) in theirs or isinstance(holder, tuple):
                raise CanterError(
                    f"A copy of the game cannot be given a random generator of its own, at "
                    f"{'.'.join(map(str, path))}. Keep that in an attribute of the game itself."
                )
            put_at(twin, path, own)
        for layer in layers(twin):
            if vars(layer).get("render_mode"):
                layer.render_mode = None
            _give_own_class_attributes(layer)

    def _copy(self, env: Any, memo: dict[int, Any]) -> Any:
        rebuilt = []
        copy_views(env, self._views, memo)
        for layer in layers(env):
            if callable(getattr(type(layer), "clone", None)):
                memo[id(layer)] = _cloned(layer)
                break
            # To copy one of these, `deepcopy` would call its constructor, and lose the position.
            if isinstance(layer, gymnasium.utils.EzPickle) and not hasattr(layer, "__deepcopy__"):
                memo[id(layer)] = object.__new__(type(layer))
                rebuilt.append(layer)
        try:
            for layer in rebuilt:
                vars(memo[id(layer)]).update(deepcopy(vars(layer), memo))
            return deepcopy(env, memo)
        except Exception as error:
            raise CanterError(f"The search cannot copy the game: {error}. {WAY_OUT}") from None


def _cloned(layer: Any) -> Any:
    twin = layer.clone()
    if twin is layer or not hasattr(twin, "agent_selection"):
        found = "the game itself" if twin is layer else type(twin).__name__
        raise CanterError(
            f"{type(layer).__name__}.clone() must return a new game in the same position, not "
            f"{found}."
        )
    return twin


def _give_own_class_attributes(layer: Any) -> None:
    """A board that was written in the class would be every copy's board."""
    for kind in type(layer).__mro__:
        for name, value in vars(kind).items():
            is_shared = not (name.startswith("__") or name == "metadata" or name in vars(layer))
            if is_shared and isinstance(value, list | dict | set | np.ndarray):
                vars(layer)[name] = deepcopy(getattr(layer, name))


def _refuse_closures(twin: Any, env: Any) -> None:
    """Functions are never copied, so one that was made for the real game would still move that."""
    real = {id(layer) for layer in layers(env)}
    for path, value in parts(twin):
        cells = value.__closure__ or () if isinstance(value, types.FunctionType) else ()
        owner = value.__self__ if isinstance(value, types.MethodType) else value
        filled = (cell for cell in cells if cell != types.CellType())
        if real & {id(owner), *(id(cell.cell_contents) for cell in filled)}:
            raise CanterError(
                f"In a copy of the game, {'.'.join(map(str, path))} still refers to the real game. "
                f"Make it a method. Otherwise: {WAY_OUT}"
            )
