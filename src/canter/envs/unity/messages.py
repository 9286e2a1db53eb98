"""ML-Agents' protobuf messages, as far as a trainer needs them.

The classes are made from this table, so they suit any version of protobuf and cannot clash with
mlagents-envs' classes. On the wire a packed list is a run of bytes. Lists of floats and bools are
declared as bytes here, so that NumPy can read them whole.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from canter.envs.unity.malformed import MalformedError

PROTOCOL_VERSION = "1.5.0"
OK, CLOSE = 200, 400  # A header's status.
STEP, RESET = 0, 1  # A reply's command.
PNG = 1  # An observation's compression.
GOAL_SIGNAL = 1  # An observation's type.
CONTINUOUS = 1  # A space's type, before protocol 1.3.

CAPABILITIES = (
    "base",
    "concatenated_png",
    "channel_mapping",
    "hybrid_actions",
    "training_analytics",
    "variable_length",
    "agent_groups",
)

# Each field's name and type, by its number. A map is a list of key and value, as on the wire.
_SCHEMA: dict[str, dict[int, str]] = {
    "Message": {1: "header Header", 2: "output Output", 3: "input Input"},
    "Header": {1: "status int32"},
    "Output": {1: "step StepOutput", 2: "initialization InitializationOutput"},
    "Input": {1: "step StepInput", 2: "initialization InitializationInput"},
    "InitializationOutput": {
        2: "communication_version string",
        5: "brains Brain[]",
        7: "package_version string",
    },
    "InitializationInput": {
        1: "seed int32",
        2: "communication_version string",
        3: "package_version string",
        4: "capabilities Capabilities",
        5: "num_areas int32",
    },
    "Capabilities": {number: f"{name} bool" for number, name in enumerate(CAPABILITIES, 1)},
    "StepOutput": {2: "teams TeamInfos[]", 3: "side_channel bytes"},
    "TeamInfos": {1: "key string", 2: "value AgentInfos"},
    "AgentInfos": {1: "agents AgentInfo[]"},
    "AgentInfo": {
        7: "reward float",
        8: "done bool",
        9: "max_step_reached bool",
        10: "id int32",
        11: "action_mask bytes",
        13: "observations Observation[]",
        14: "group_id int32",
        15: "group_reward float",
    },
    "Observation": {
        1: "shape int32[]",
        2: "compression int32",
        3: "compressed_data bytes",
        4: "floats Floats",
        5: "channel_mapping int32[]",
        6: "dimension_properties int32[]",
        7: "type int32",
        8: "name string",
    },
    "Floats": {1: "data bytes"},
    "Brain": {3: "old_sizes int32[]", 6: "old_type int32", 7: "name string", 9: "spec ActionSpec"},
    "ActionSpec": {1: "continuous int32", 2: "branch_count int32", 3: "branches int32[]"},
    "StepInput": {1: "teams TeamActions[]", 4: "command int32", 5: "side_channel bytes"},
    "TeamActions": {1: "key string", 2: "value AgentActions"},
    "AgentActions": {1: "agents AgentAction[]"},
    "AgentAction": {1: "old_actions bytes", 6: "continuous bytes", 7: "discrete int32[]"},
    "DemoHeader": {1: "version int32", 3: "records int32"},
    "DemoRecord": {1: "agent AgentInfo", 2: "action AgentAction"},
}


def _build() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="unity.proto", package="unity", syntax="proto3")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for number, declaration in fields.items():
            field_name, kind = declaration.removesuffix("[]").split()
            field = message.field.add(name=field_name, number=number)
            field.label = field.LABEL_REPEATED if declaration[-1] == "]" else field.LABEL_OPTIONAL
            if kind in _SCHEMA:
                field.type, field.type_name = field.TYPE_MESSAGE, f".unity.{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    types = pool.FindFileByName(file.name).message_types_by_name
    return {name: message_factory.GetMessageClass(types[name]) for name in _SCHEMA}


CLASSES = _build()
Message = CLASSES["Message"]
CLOSING: bytes = Message(header={"status": CLOSE}).SerializeToString()


def parse(request: bytes) -> Any:
    try:
        message = Message.FromString(request)
    except DecodeError:
        raise MalformedError(f"its {len(request):,} bytes are not an ML-Agents message") from None
    if message.header.status not in (OK, CLOSE):
        raise MalformedError(f"its status is {message.header.status}")
    return message


def reply(command: int, side_channel: bytes) -> Any:
    """A game needs `input.step` even where that is empty, or it loses track of its agents."""
    message = Message()
    message.header.status = OK
    message.input.step.SetInParent()
    message.input.step.command, message.input.step.side_channel = command, side_channel
    return message


def greeting(seed: int, num_areas: int) -> Any:
    initialization = {
        "seed": seed,
        "communication_version": PROTOCOL_VERSION,
        "package_version": "canter",
        "capabilities": {name: name != "training_analytics" for name in CAPABILITIES},
        "num_areas": num_areas,
    }
    return Message(header={"status": OK}, input={"initialization": initialization})
