"""Train a Tianshou DQN; its replay buffer keeps the chances with the rest of `info`."""

import gymnasium as gym
from tianshou.algorithm import DQN
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OffPolicyTrainerParams
from tianshou.utils.net.common import Net

from gym_safety_predict import SafetyPredictionWrapper


def make_env() -> gym.Env:
    """The agent sees the state, and the predictor what is rendered."""
    env = gym.make("CartPole-v1", render_mode="rgb_array")
    return SafetyPredictionWrapper(env, "cartpole", horizon=9)


envs, buffer = DummyVectorEnv([make_env] * 2), VectorReplayBuffer(1000, 2)
network = Net(state_shape=4, action_shape=2, hidden_sizes=[32])
policy = DiscreteQLearningPolicy(model=network, action_space=envs.action_space[0], eps_training=0.5)
dqn = DQN(policy=policy, optim=AdamOptimizerFactory(lr=1e-3))
collector = Collector(dqn, envs, buffer, exploration_noise=True)
dqn.run_training(
    OffPolicyTrainerParams(
        training_collector=collector,
        max_epochs=1,
        epoch_num_steps=300,
        collection_step_num_env_steps=20,
        update_step_num_gradient_steps_per_sample=0.1,
    )
)
chances = buffer[buffer.sample_indices(0)].info.safety_chance
print(f"{len(chances)} chances from {chances.min():.3f} to {chances.max():.3f}")
