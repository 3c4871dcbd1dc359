"""What rewards can add up to."""


def extreme_return(reward: float, last_reward: float, horizon: float) -> float:
    """For the least, or the largest, reward of the steps that go on and of those that terminate, or else 0."""
    return reward * horizon + last_reward
