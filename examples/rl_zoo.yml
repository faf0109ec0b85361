# python -m rl_zoo3.train --algo dqn --env CartPole-v1 --conf-file rl_zoo.yml
CartPole-v1:
  policy: MlpPolicy
  n_timesteps: 600
  env_kwargs:
    render_mode: rgb_array
  env_wrapper:
    - gym_safety_predict.SafetyPredictionWrapper:
        predictor: cartpole
        horizon: 9
    - gym_safety_predict.SafetyCostWrapper:
        penalty: 0.5
  callback:
    - gym_safety_predict.sb3.SafetyLoggingCallback
