"""The Academy: the handshake, and then the loop of steps and exchanges."""

import re
from typing import NoReturn

from standin.behaviors import Behavior
from standin.connection import Connection
from standin.endings import BadReply, Ending, idle
from standin.faults import Fault
from standin.journal import Journal
from standin.messages import QUIT, RESET, STEP, Capabilities, Message, envelope
from standin.options import Options
from standin.scene import Game, Scene


def greet(connection: Connection, options: Options, journal: Journal, fault: Fault) -> Scene:
    """Make the first call of the handshake, and set up a scene from its reply."""
    old_protocol = fault.strikes("old-protocol")
    version = "1.0.0" if old_protocol else "2.0.0" if fault.strikes("version") else "1.5.0"
    package_version = options.package_version or ("1.0.0" if old_protocol else "3.0.0")

    request = envelope()
    hello = request.unity_output.rl_initialization_output
    hello.name = "AcademySingleton"
    hello.communication_version, hello.package_version = version, package_version
    for capability in ["base"] if old_protocol else Capabilities.DESCRIPTOR.fields_by_name:
        setattr(hello.capabilities, capability, True)

    reply = connection.exchange(request.SerializeToString(), options.wait_for_trainer)
    greeting = reply.rl_initialization_input
    if not greeting.HasField("capabilities"):
        raise BadReply("the first reply has no capabilities")
    if not re.fullmatch(r"\d+(\.\d+)+", greeting.communication_version):
        raise BadReply(f"{greeting.communication_version!r} is not a communication version")
    if greeting.num_areas < 1:
        raise BadReply(f"num_areas is {greeting.num_areas}, and must be 1 or more")
    if not (greeting.capabilities.base and greeting.capabilities.groups):
        journal.log("Warning: the trainer lacks baseRLCapabilities or multiAgentGroups")

    journal.log(f"Connected to a trainer of protocol {greeting.communication_version}")
    journal.report(
        "handshake",
        seed=greeting.seed,
        num_areas=greeting.num_areas,
        communication_version=greeting.communication_version,
        package_version=greeting.package_version,
    )
    return Scene(options, journal, greeting, package_version, old_protocol)


class Academy:
    def __init__(self, game: Game, connection: Connection, fault: Fault) -> None:
        self._game = game
        self._scene = game.scene
        self._connection = connection
        self._fault = fault
        self._step_count = 0
        if new_name := self._scene.options.behavior_name:
            self._rename(self._scene.behaviors[0].name, new_name)
        self._begin_request()

    def run(self) -> NoReturn:
        """Finish the handshake, and play until an `Ending` is raised."""
        self._obey(self._connection.exchange(envelope().SerializeToString()))
        if self._fault.strikes("silent"):
            idle()
        self._game.start()
        while True:
            self._step()

    def _rename(self, old_name: str, new_name: str) -> None:
        for behavior in self._scene.behaviors:
            if behavior.name == old_name:
                behavior.name = new_name

    def _step(self) -> None:
        scene, step = self._scene, self._step_count
        for agent in scene.agents:
            agent.steps += 1
            if step % agent.decision_period == agent.decision_step:
                agent.request_decision()
        self._step_count += 1
        if scene.has_entries:
            self._exchange()
        for agent in scene.agents.copy():  # Acting may add or remove agents.
            agent.act()
            if agent.steps >= agent.max_step > 0:
                agent.end_episode(interrupted=True)
        self._game.update()

    def _begin_request(self) -> None:
        # A message frees its memory only when dropped, so reusing this one would leak.
        self._request = envelope()
        keyed_lists = self._request.unity_output.rl_output.agent_infos
        for behavior in self._scene.behaviors:
            keyed = keyed_lists.add(key=behavior.key)
            keyed.value.SetInParent()
            behavior.entries, behavior.deciding = keyed.value.value, []
        self._scene.has_entries = False

    def _exchange(self) -> None:
        scene, output = self._scene, self._request.unity_output
        for behavior in scene.behaviors:
            if not behavior.announced and behavior.entries:
                self._announce(behavior)
        output.rl_output.side_channel = scene.side_channels.take_outgoing()
        reply = self._connection.exchange(self._fault.serialize(self._request, scene.exchanges))
        scene.exchanges += 1
        self._obey(reply)
        self._begin_request()

    def _announce(self, behavior: Behavior) -> None:
        old_protocol = self._scene.old_protocol
        deprecated = old_protocol or not self._scene.capabilities.hybrid_actions
        spec = behavior.spec(current=not old_protocol, deprecated=deprecated)
        self._request.unity_output.rl_initialization_output.brain_parameters.append(spec)
        behavior.announced = True

    def _obey(self, reply: Message) -> None:
        if not reply.HasField("rl_input"):
            raise BadReply("a reply with status 200 has no rl_input")
        orders = reply.rl_input
        if orders.side_channel:
            self._scene.side_channels.receive(orders.side_channel)
        if orders.command == STEP:
            self._hand_out_actions(orders.agent_actions)
        elif orders.command == RESET:
            self._reset()
        elif orders.command == QUIT:
            raise Ending("the trainer sent QUIT")
        else:
            raise BadReply(f"there is no command {orders.command}")

    def _reset(self) -> None:
        self._scene.journal.report("reset", exchanges=self._scene.exchanges)
        self._step_count = 0
        for agent in self._scene.agents:
            agent.restart()

    def _hand_out_actions(self, keyed_lists: Message) -> None:
        lists = {keyed.key: keyed.value.value for keyed in keyed_lists}
        if len(lists) < len(keyed_lists):
            raise BadReply("the reply names a behaviour twice")
        old_protocol = self._scene.old_protocol
        for behavior in self._scene.behaviors:
            if not behavior.announced:
                continue
            # Unity plays zeros for a missing list and ignores extras, which hides trainers' bugs.
            actions = lists.pop(behavior.key, ())
            if len(actions) != len(behavior.deciding):
                raise BadReply(
                    f"{behavior.key} asked for {len(behavior.deciding)} actions "
                    f"and got {len(actions)}"
                )
            for agent, action in zip(behavior.deciding, actions, strict=True):
                agent.action = behavior.read_action(action, agent.mask, old_protocol)
        if lists:
            raise BadReply(f"the reply names {', '.join(lists)}, which has never sent an entry")
