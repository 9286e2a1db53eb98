"""Cameras, whose declared shape and real float order depend on the package version.

| Package          | Declared shape | Order of the floats |
|------------------|----------------|---------------------|
| 2.x and earlier  | H, W, C        | H, W, C             |
| 3.0.0 to 4.0.0   | C, H, W        | H, W, C             |
| later            | C, H, W        | C, H, W             |
"""

import functools
import io
import itertools
from collections.abc import Callable, Hashable, Sequence

from PIL import Image

from standin.messages import Message, Observation
from standin.scene import Scene
from standin.sensors import PLAIN, TRANSLATES

# One greyscale image for each channel.
Picture = Sequence[Image.Image]

_PNG = 1
_CACHED_PICTURES = 16_384  # Enough for every board of the default GridWorld.


class Camera:
    """Photographs the states of a game, encoding each state only once.

    `mapping` gives the channel of each PNG plane, or -1 for a plane that the trainer must discard.
    """

    def __init__(
        self,
        scene: Scene,
        name: str,
        draw: Callable[..., Picture],
        mapping: Sequence[int] = (),
    ) -> None:
        self._scene = scene
        self._name = name
        self._draw = draw
        self._mapping = mapping
        self._version = tuple(map(int, scene.package_version.partition("-")[0].split(".")))
        self.read = functools.lru_cache(_CACHED_PICTURES)(self._read)

    def _read(self, state: Hashable, compressed: bool = True) -> Message:
        picture = self._draw(state)
        if self._scene.options.nographics:
            picture = [Image.new("L", channel.size) for channel in picture]
        message = self._describe(picture)
        if compressed and self._trainer_can_decode(len(picture)):
            message.compression_type = _PNG
            message.compressed_data = _encode(self._planes(picture))
            message.compressed_channel_mapping.extend(self._mapping)
        else:
            message.float_data.data.extend(self._floats(picture))
        return message

    def _describe(self, picture: Picture) -> Message:
        width, height = picture[0].size
        if self._version >= (3, 0, 0):
            shape, properties = [len(picture), height, width], [PLAIN, TRANSLATES, TRANSLATES]
        else:
            shape, properties = [height, width, len(picture)], [TRANSLATES, TRANSLATES, PLAIN]
        if self._version < (1, 8, 0):
            properties = []
        return Observation(name=self._name, shape=shape, dimension_properties=properties)

    def _trainer_can_decode(self, channels: int) -> bool:
        capabilities = self._scene.capabilities
        if self._mapping and not capabilities.channel_mapping:
            return False
        return capabilities.concatenated_png or max(channels, len(self._mapping)) <= 3

    def _floats(self, picture: Picture) -> list[float]:
        channels = [channel.tobytes() for channel in picture]
        runs = channels if self._version > (4, 0, 0) else zip(*channels, strict=True)
        return [level / 255 for level in itertools.chain.from_iterable(runs)]

    def _planes(self, picture: Picture) -> list[Image.Image]:
        """Spread the channels over planes so that only a correct decoder gets them back."""
        mapping = list(self._mapping or ([0, 0, 0] if len(picture) == 1 else range(3)))
        planes = []
        for index, channel in enumerate(mapping):
            if channel < 0:
                planes.append(Image.new("L", picture[0].size, 255))
            elif mapping.count(channel) == 3:
                planes.append(_tint(picture[channel], direction=1 - index % 3))
            else:
                planes.append(picture[channel])
        return planes


def _tint(grey: Image.Image, direction: int) -> Image.Image:
    """Brighten or darken by equal amounts, which leaves the mean of R, G and B as it was."""
    return grey.point(lambda level: level + direction * min(level, 255 - level))


def _encode(planes: Sequence[Image.Image]) -> bytes:
    """Whole PNG files back to back, three planes in each."""
    files = []
    for start in range(0, len(planes), 3):
        file = io.BytesIO()
        Image.merge("RGB", planes[start : start + 3]).save(file, "PNG", compress_level=1)
        files.append(file.getvalue())
    return b"".join(files)
