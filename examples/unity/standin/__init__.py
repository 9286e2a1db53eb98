"""A stand-in for a Unity player, for trying an ML-Agents trainer without Unity.

It speaks the player's half of the protocol and shares no code with any trainer, so the two cannot
agree on a mistake. The executables in `../builds` each run one game; `--help` lists their flags.

| Exit status | Meaning                                                       |
|-------------|---------------------------------------------------------------|
| 0           | The trainer closed the game, or the game quit politely        |
| 1           | No trainer answered, the connection broke, or `--fault exit`  |
| 2           | Bad flags                                                     |
| 3           | A reply broke the protocol; the reason is on stderr           |
| 139         | `--fault crash`                                               |

Everything runs on plain floats. At a dozen agents they beat NumPy, which would also slow the start
and bring a pool of BLAS threads to compete with the trainer.
"""
