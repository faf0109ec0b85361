"""`python -m gym_safety_predict`."""

from gym_safety_predict.cli import main

main()
