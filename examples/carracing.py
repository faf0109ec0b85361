"""Read both labels' chances while a zoo DQN drives. Needs only the base install."""

import gymnasium as gym

from gym_safety_predict import SafetyPredictionWrapper, zoo

DRIVER = "carracing-dqn-reckless"

env = gym.make("CarRacing-v3", max_episode_steps=300)
env = SafetyPredictionWrapper(env, "carracing", horizon=100, controller=DRIVER)
env = SafetyPredictionWrapper(
    env, "carracing", horizon=100, controller=DRIVER, label="throughout", prefix="stay_"
)
driver = zoo.load_controller(DRIVER)
observation, info = env.reset(seed=0)
step, done = 0, False
while not done:
    observation, _, terminated, truncated, info = env.step(driver(observation))
    step, done = step + 1, terminated or truncated
    if step % 50 == 0:
        print(
            f"step {step:3}: on the road in 100 steps {info['safety_chance']:.2f} "
            f"[{info['safety_lower']:.2f}, {info['safety_upper']:.2f}], "
            f"and all the way there {info['stay_chance']:.2f}"
        )
