"""Says in words how each part of an observation is read, for `check` and a run's summary."""

from canter.policy.images import Image
from canter.policy.observations import ObservationReader
from canter.policy.sets import SetLayout
from canter.policy.spaces import field_name, walk


def readings_of(reader: ObservationReader) -> dict[str, str]:
    """By the name of each leaf."""
    return {
        field_name(path): _reading(reader, index)
        + ", by the critic alone" * (index in reader.critic_leaves)
        for index, (path, _) in enumerate(walk(reader.space))
    }


def _reading(reader: ObservationReader, index: int) -> str:
    for image in reader.images:
        if image.index == index:
            return _of_image(image)
    for place, own in enumerate(reader.layout.sets):
        if index == own.leaves[0][0]:
            return _of_set(reader.layout, place)
        if index in own.indices:
            return f"part of the set {own.name}"
    leaf = reader.leaves[index]
    if leaf.sensor == "entities":
        return f"a set of up to {leaf.shape[0]} entities"
    if index in dict(reader.mask_parts):
        return "an action mask"
    if leaf.kind == "choice":
        return f"{leaf.size} one-hot choices" if leaf.size > 1 else "a one-hot choice"
    shifted = ", with a large offset taken off" * bool(leaf.offset)
    if len(leaf.shape) > 1:
        return f"a table of {' x '.join(map(str, leaf.shape))} numbers{shifted}"
    return (f"{leaf.size} numbers" if leaf.size != 1 else "a number") + shifted


def _of_image(image: Image) -> str:
    order = "last" if image.channels_last else "first"
    channels = f"{image.channels} channels, {order}" if image.channels > 1 else "1 channel"
    return f"an image of {image.sides[0]} x {image.sides[1]} ({channels})"


def _of_set(layout: SetLayout, place: int) -> str:
    own, pointer = layout.sets[place], layout.pointer
    text = f"a set of up to {own.rows} {'entities' if own.nodes is None else 'edges'}"
    if pointer is None or pointer.target != place:
        return text
    others = f", or at one of {pointer.extras} more values" * bool(pointer.extras)
    return f"{text}, and the action points at one of them{others} (--pointer none turns that off)"
