"""3DBall: tilt a cube to keep a ball on top of it.

Twelve agents for each area decide every fifth physics step. Each sees 8 floats and gives 2 tilts.
A decision survived pays 0.1 and a dropped ball -1, and episodes are cut after 1000 decisions, so
the best return is 100. The parameters are `mass`, `scale` (the ball's diameter) and `gravity`.
"""

from collections.abc import Sequence
from math import cos, radians, sin, sqrt

from standin.behaviors import Action, Behavior
from standin.messages import Message
from standin.scene import Agent, Game, Scene
from standin.sensors import VectorSensor

AGENTS = 12
STEP_SECONDS = 0.02
HALF_SIDE = 2.5
FRICTION = 0.6
TILT_LIMIT = 0.25  # On a component of the quaternion: about 29°.
HALF_TURN = radians(2) / 2  # Quaternions take half angles.
HALF_FIRST_TILT = radians(10) / 2

Vector = tuple[float, float, float]


class Balancer(Agent):
    """Positions are measured from the cube's centre, with y up.

    The arithmetic is written out on local floats because it runs 60 times for each exchange, and a
    trainer's speed is measured against it.
    """

    decision_period = 5
    max_step = 5000

    def __init__(self, scene: Scene, behavior: Behavior) -> None:
        super().__init__(scene, behavior)
        self._sensor = VectorSensor("VectorSensor_size8", 8)
        self._prepared_action: Action | None = None

    def begin_episode(self) -> None:
        uniform = self.scene.random.uniform
        about_x = uniform(-HALF_FIRST_TILT, HALF_FIRST_TILT)
        about_z = uniform(-HALF_FIRST_TILT, HALF_FIRST_TILT)
        w, x = cos(about_x), sin(about_x)
        self._rotation = (w * cos(about_z), x * cos(about_z), -x * sin(about_z), w * sin(about_z))
        self._position: Vector = (uniform(-1.5, 1.5), 4.0, uniform(-1.5, 1.5))
        self._velocity: Vector = (0.0, 0.0, 0.0)
        # The ball's spin, kept as the velocity at which that spin would roll it without slipping.
        self._roll: Vector = (0.0, 0.0, 0.0)
        self.parameter("mass", 1.0)  # Read, but with no drag it cancels out of the motion.
        self._radius = self.parameter("scale", 1.0) / 2
        self._fall = self.parameter("gravity", 9.81) * STEP_SECONDS

    def observe(self) -> Sequence[Message]:
        _, x, _, z = self._rotation
        return (self._sensor.read((z, x, *self._position, *self._velocity)),)

    def act(self) -> None:
        if self.action is not self._prepared_action:
            self._prepare_turns()
        cosine_z, sine_z, cosine_x, sine_x = self._turns
        w, x, y, z = self._rotation
        if z < TILT_LIMIT if sine_z > 0.0 else z > -TILT_LIMIT:
            w, z = w * cosine_z - z * sine_z, z * cosine_z + w * sine_z
            x, y = x * cosine_z + y * sine_z, y * cosine_z - x * sine_z
        if x < TILT_LIMIT if sine_x > 0.0 else x > -TILT_LIMIT:
            w, x = w * cosine_x - x * sine_x, x * cosine_x + w * sine_x
            y, z = y * cosine_x + z * sine_x, z * cosine_x - y * sine_x
        self._rotation = (w, x, y, z)

        # Rewards are set, not added, so only the last physics step of a decision counts.
        ball_x, ball_y, ball_z = self._position
        if ball_y >= -2.0 and -3.0 <= ball_x <= 3.0 and -3.0 <= ball_z <= 3.0:
            self.reward = 0.1
        else:
            self.reward = -1.0
            self.end_episode()
        self._move_ball()

    def _prepare_turns(self) -> None:
        """An action repeats for five steps, so its trigonometry is worth keeping."""
        (tilt_z, tilt_x), _ = self._prepared_action = self.action
        about_z, about_x = tilt_z * HALF_TURN, tilt_x * HALF_TURN
        self._turns = (cos(about_z), sin(about_z), cos(about_x), sin(about_x))

    def _move_ball(self) -> None:
        """One physics step: gravity, then the contact's push and friction, then motion."""
        w, x, y, z = self._rotation
        ball_x, ball_y, ball_z = self._position
        speed_x, speed_y, speed_z = self._velocity
        speed_y -= self._fall

        normal_x = 2.0 * (x * y - w * z)
        normal_y = 1.0 - 2.0 * (x * x + z * z)
        normal_z = 2.0 * (y * z + w * x)
        height = ball_x * normal_x + ball_y * normal_y + ball_z * normal_z
        off_centre_squared = ball_x * ball_x + ball_y * ball_y + ball_z * ball_z - height * height
        if off_centre_squared < HALF_SIDE * HALF_SIDE:
            gap = height - HALF_SIDE - self._radius
        else:
            gap, (normal_x, normal_y, normal_z) = self._nearest_contact()

        if gap < 0.0:
            # The cube has no rigid body, so turning it displaces the ball and does not throw it.
            ball_x -= gap * normal_x
            ball_y -= gap * normal_y
            ball_z -= gap * normal_z
            gap = 0.0
        rising = speed_x * normal_x + speed_y * normal_y + speed_z * normal_z
        push = -rising - gap / STEP_SECONDS
        if push > 0.0:
            roll_x, roll_y, roll_z = self._roll
            slip_x, slip_y, slip_z = speed_x - roll_x, speed_y - roll_y, speed_z - roll_z
            outward = slip_x * normal_x + slip_y * normal_y + slip_z * normal_z
            slip_x -= outward * normal_x
            slip_y -= outward * normal_y
            slip_z -= outward * normal_z
            # A solid ball stops slipping once friction takes 2/7 of the slip from its speed, and
            # so adds 5/7 to its roll. That gives the textbook acceleration of 5/7 g sin(tilt).
            slip = sqrt(slip_x * slip_x + slip_y * slip_y + slip_z * slip_z)
            grip = FRICTION * push
            drag = 2 / 7 if 2 / 7 * slip <= grip else grip / slip
            speed_x += push * normal_x - drag * slip_x
            speed_y += push * normal_y - drag * slip_y
            speed_z += push * normal_z - drag * slip_z
            spin = 2.5 * drag
            self._roll = (roll_x + spin * slip_x, roll_y + spin * slip_y, roll_z + spin * slip_z)

        self._velocity = (speed_x, speed_y, speed_z)
        self._position = (
            ball_x + speed_x * STEP_SECONDS,
            ball_y + speed_y * STEP_SECONDS,
            ball_z + speed_z * STEP_SECONDS,
        )

    def _nearest_contact(self) -> tuple[float, Vector]:
        """The gap to the cube and its direction, for a ball that may be over an edge."""
        w, x, y, z = self._rotation
        ball_x, ball_y, ball_z = self._position
        axes = (
            (1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)),
            (2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x)),
            (2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)),
        )
        away_x = away_y = away_z = 0.0
        for axis_x, axis_y, axis_z in axes:
            along = ball_x * axis_x + ball_y * axis_y + ball_z * axis_z
            if abs(along) > HALF_SIDE:
                beyond = along - HALF_SIDE if along > 0.0 else along + HALF_SIDE
                away_x += beyond * axis_x
                away_y += beyond * axis_y
                away_z += beyond * axis_z
        distance = sqrt(away_x * away_x + away_y * away_y + away_z * away_z)
        if distance == 0.0:  # A tiny ball can be swallowed whole by one turn of the cube.
            return -self._radius, axes[1]
        return distance - self._radius, (away_x / distance, away_y / distance, away_z / distance)


class BalanceBall(Game):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._behavior = scene.add_behavior("3DBall", continuous_size=2)

    def start(self) -> None:
        for _ in range(AGENTS * self.scene.areas):
            Balancer(self.scene, self._behavior).enable()
