import envpool


def make(task, num_envs, seed):
    return envpool.make_gymnasium(task, num_envs=num_envs, seed=seed)
