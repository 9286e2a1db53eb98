"""The protocol's messages, built at run time so that no generated code pins a protobuf version."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Classes made at run time have no fields that a type checker could see.
Message = Any

CARRY_ON, CLOSE = 200, 400
STEP, RESET, QUIT = 0, 1, 2

_PACKAGE = "communicator_objects"

# Each field is "number name type". Enums are declared as int32, which is the same on the wire.
_SCHEMA = {
    "Envelope": ["1 header Header", "2 unity_output Output", "3 unity_input Input"],
    "Header": ["1 status int32"],
    "Output": ["1 rl_output StepOutput", "2 rl_initialization_output InitializationOutput"],
    "Input": ["1 rl_input StepInput", "2 rl_initialization_input InitializationInput"],
    "InitializationOutput": [
        "1 name string",
        "2 communication_version string",
        "5 brain_parameters BrainParameters[]",
        "7 package_version string",
        "8 capabilities Capabilities",
    ],
    "InitializationInput": [
        "1 seed int32",
        "2 communication_version string",
        "3 package_version string",
        "4 capabilities Capabilities",
        "5 num_areas int32",
    ],
    "Capabilities": [
        "1 base bool",
        "2 concatenated_png bool",
        "3 channel_mapping bool",
        "4 hybrid_actions bool",
        "5 training_analytics bool",
        "6 variable_length bool",
        "7 groups bool",
    ],
    # A map is a repeated key-value pair on the wire. Declaring it so keeps the keys in the order
    # they were added, as C# does, and lets a repeated key in a reply be noticed.
    "StepOutput": ["2 agent_infos KeyedInfos[]", "3 side_channel bytes"],
    "KeyedInfos": ["1 key string", "2 value Infos"],
    "Infos": ["1 value AgentInfo[]"],
    "StepInput": ["1 agent_actions KeyedActions[]", "4 command int32", "5 side_channel bytes"],
    "KeyedActions": ["1 key string", "2 value Actions"],
    "Actions": ["1 value AgentAction[]"],
    "AgentInfo": [
        "7 reward float",
        "8 done bool",
        "9 max_step_reached bool",
        "10 id int32",
        "11 action_mask bool[]",
        "13 observations Observation[]",
        "14 group_id int32",
        "15 group_reward float",
    ],
    "AgentAction": [
        "1 vector_actions_deprecated float[]",
        "6 continuous_actions float[]",
        "7 discrete_actions int32[]",
    ],
    "Observation": [
        "1 shape int32[]",
        "2 compression_type int32",
        "3 compressed_data bytes",
        "4 float_data FloatData",
        "5 compressed_channel_mapping int32[]",
        "6 dimension_properties int32[]",
        "7 observation_type int32",
        "8 name string",
    ],
    "FloatData": ["1 data float[]"],
    "BrainParameters": [
        "3 vector_action_size_deprecated int32[]",
        "6 vector_action_space_type_deprecated int32",
        "7 brain_name string",
        "8 is_training bool",
        "9 action_spec ActionSpec",
    ],
    "ActionSpec": [
        "1 num_continuous_actions int32",
        "2 num_discrete_actions int32",
        "3 discrete_branch_sizes int32[]",
    ],
}


def _describe_field(line: str) -> descriptor_pb2.FieldDescriptorProto:
    number, name, kind = line.split()
    field = descriptor_pb2.FieldDescriptorProto(name=name, number=int(number))
    field.label = field.LABEL_REPEATED if kind.endswith("[]") else field.LABEL_OPTIONAL
    kind = kind.removesuffix("[]")
    if kind in _SCHEMA:
        field.type, field.type_name = field.TYPE_MESSAGE, f".{_PACKAGE}.{kind}"
    else:
        field.type = field.Type.Value(f"TYPE_{kind.upper()}")
    return field


def _build_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="standin", package=_PACKAGE, syntax="proto3")
    for name, lines in _SCHEMA.items():
        file.message_type.add(name=name, field=[_describe_field(line) for line in lines])
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{_PACKAGE}.{name}"))
        for name in _SCHEMA
    }


_CLASSES = _build_classes()
BrainParameters = _CLASSES["BrainParameters"]
Capabilities = _CLASSES["Capabilities"]
Envelope = _CLASSES["Envelope"]
Observation = _CLASSES["Observation"]


def envelope(status: int = CARRY_ON) -> Message:
    """A request with nothing in it yet."""
    request = Envelope()
    request.header.status = status
    return request
