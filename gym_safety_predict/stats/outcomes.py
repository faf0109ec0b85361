"""The codes in an array of labels."""

SAFE, UNSAFE, UNKNOWN = 1, 0, -1
#: The horizon is inside the time limit, but the episode was cut before the outcome was seen.
CENSORED = -2
