"""Us against the peers, on the same work: `make benchmark`, or `python benchmarks/speed.py [WORD ...]`.

Each case has a process of its own, on one core. A group's cases take turns, and a figure is the median
of the rounds, in steps (or calls) per CPU second. Words choose groups by their titles.
"""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import earlier
from cases import PLAIN

HERE = Path(__file__).parent
PEERS_PYTHON = os.environ.get("PEERS_PYTHON", HERE.parent / ".venv-bench" / "bin" / "python")
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false"}
RELEASE = "0.2.0"  # a case of this name runs under that release
CAR = ["gq/MountainCar-v0"]
DENSE_GARNET = {"env_options": {"n_features": 8}, "target_policy": "softmax:1", "alpha": 0.05, "beta": 0.05}


def ours(*call):
    return ["cases", *call]


def against_release(*call):
    return {RELEASE: ours(*call), "now": ours(*call)}


def with_aids(env, steps):
    return against_release("learn", env, steps, {}) | {"textbook=True": ours("learn", env, steps, {"textbook": True})}


def against_bare(name, settings, vector=None):
    env = [name, None, None, vector]
    return {"bare env.step": ours("bare", env, 80_000, settings), "learn": ours("learn", env, 80_000, settings)}


def against_vmap(peer, name, settings):
    return {
        "JAX, vmap over 256": ["peers", peer, 256, 20_000],
        "sweep, 256 × 100,000": ours("sweep", name, 256, 100_000, settings),
    }


def with_callbacks(env, steps):
    return {
        name: ours("learn", env, steps, {}, name) for name in ("CheckpointCallback", "EvalCallback", "EveryNTimesteps")
    }


def wrapped(name, wrapper):
    return {
        "bare env.step": ours("stepping", name, None, 60_000),
        f"step through {wrapper}": ours("stepping", name, wrapper, 60_000),
        f"learn through {wrapper}": ours("learn", [name, None, wrapper], 60_000, {}),
    }


def logging_cost(env, steps):
    return {"no logging": ours("learn", [env], steps, {}), "TensorBoard": ours("learn", [env], steps, {}, "logging")}


def on_car(steps=2_000_000, **changes):
    return ours("learn", CAR, steps, PLAIN | changes)


def on_garnet(steps=2_000_000, **options):
    return ours("learn", ["Garnet", options], steps, {})


TEXTBOOK = {
    "MDP3": ours("learn", ["MDP3"], 10_000_000, {}),
    "MDP3, a user's rule": ours("learn", ["MDP3"], 5_000_000, {"algorithm": "momentum"}),
    "Mountain Car": on_car(5_000_000),
    "Mountain Car, λ = 0.9": on_car(1_000_000, trace_decay=0.9),
    "Mountain Car, double-q": on_car(algorithm="double-q"),
    "Mountain Car, true-online-sarsa": on_car(algorithm="true-online-sarsa"),
    "stock Mountain Car": ours("learn", ["MountainCar-v0"], 50_000, PLAIN),
    "act and update": ours("own_loop", *CAR, 100_000, PLAIN),
    "a sweep of MDP3": ours("sweep", "MDP3", 256, 100_000, {"pictures": False}),
    "a sweep of Baird": ours("sweep", "Baird", 64, 100_000, {"pictures": False}),
    "a sweep of short runs": ours("sweep", "MDP3", 4_000, 1_000, {"pictures": False}),
    "predict": ours("predict", "ours", 1, 100_000),
}

# Ratios are to each group's first case.
GROUPS = {
    "MDP3, softmax": {
        "JAX, vmap over 256": ["peers", "jax_mdp3", 256, 20_000],
        "JAX, one scan": ["peers", "jax_mdp3", 1, 4_000_000],
        "learn": ours("learn", ["MDP3"], 10_000_000, {}),
    },
    "Sweep, MDP3": against_vmap("jax_mdp3", "MDP3", {})
    | {"sweep, pictures=False": ours("sweep", "MDP3", 256, 100_000, {"pictures": False})},
    "Sweep, Garnet with 8 features": against_vmap("jax_garnet", "Garnet", DENSE_GARNET),
    "Sweep, Baird": against_vmap("jax_baird", "Baird", {}),
    "Sweep of short runs, MDP3": {
        "one long learn": ours("learn", ["MDP3"], 10_000_000, {}),
        "sweep, 4,000 × 1,000": ours("sweep", "MDP3", 4_000, 1_000, {}),
        "sweep, pictures=False": ours("sweep", "MDP3", 4_000, 1_000, {"pictures": False}),
    },
    "Callbacks, on gq/MountainCar-v0": {"none": ours("learn", CAR, 1_000_000, {})} | with_callbacks(CAR, 1_000_000),
    "Callbacks, on MDP3": {"none": ours("learn", ["MDP3"], 5_000_000, {})} | with_callbacks(["MDP3"], 5_000_000),
    "Wrapper, on MountainCar-v0": wrapped("MountainCar-v0", "TileFeatures"),
    "Wrapper, on CartPole-v1": wrapped("CartPole-v1", "TileFeatures"),
    "Wrapper, on FrozenLake-v1": wrapped("FrozenLake-v1", "OneHotFeatures"),
    "Wrapper, on Taxi-v4": wrapped("Taxi-v4", "OneHotFeatures"),
    "Your own loop, on gq/MountainCar-v0": {"act and update": ours("sarsa_loop", *CAR, 100_000)},
    "Traces of λ = 0.9, on gq/MountainCar-v0": {
        name: on_car(500_000, target_policy=f"{name}:5", trace_decay=0.9) for name in ("softmax", "mellowmax")
    },
    "Mountain Car, λ = 0": {
        "JAX, vmap over 256": ["peers", "jax_mountain_car", 256, 5_000],
        "JAX, one scan": ["peers", "jax_mountain_car", 1, 300_000],
        "learn": on_car(5_000_000),
    },
    "Settings, on gq/MountainCar-v0": {
        "λ = 0": on_car(),
        "λ = 0.9": on_car(trace_decay=0.9),
        "κ = 1": on_car(regularization=1),
        "softmax": on_car(target_policy="softmax:5"),
        "mellowmax": on_car(target_policy="mellowmax:5"),
        "100 times the tile table": on_car(features="tiles:8:89"),
        "Fourier, 64 terms": on_car(1_000_000, features="fourier:7"),
        "Fourier, 4,096 terms": on_car(20_000, features="fourier:63"),
        "defaults": ours("learn", CAR, 1_000_000, {}),
        "defaults, TileFeatures wrapper": ours("learn", [*CAR, None, "TileFeatures"], 1_000_000, {}),
        "λ = 0, a callback on every step": ours("learn", CAR, 100_000, PLAIN, "callback"),
        "λ = 0, act and update": ours("own_loop", *CAR, 100_000, PLAIN),
    },
    "Aids, on Garnet": with_aids(["Garnet"], 4_000_000),
    "Aids, on gq/MountainCar-v0": with_aids(["gq/MountainCar-v0"], 1_000_000),
    "Aids, on gq/CartPole-v1": with_aids(["gq/CartPole-v1"], 1_000_000),
    "Aids, on gq/Acrobot-v1": with_aids(["gq/Acrobot-v1"], 500_000),
    **{f"Textbook, {title}": against_release(*call[1:]) for title, call in TEXTBOOK.items()},
    "Rules, on gq/MountainCar-v0": {
        name: on_car(algorithm=name)
        for name in ("greedy-gq", "q-learning", "double-q", "target-q", "sarsa", "true-online-sarsa")
    },
    "A user's rule, on MDP3": {
        name: ours("learn", ["MDP3"], 5_000_000, {"algorithm": name}) for name in ("greedy-gq", "momentum")
    },
    "Size, on Garnet": {
        "30 states, 4 actions": on_garnet(),
        "18 actions": on_garnet(actions=18),
        "100,000 states": on_garnet(states=100_000),
    },
    "Stock MountainCar-v0, λ = 0": against_bare("MountainCar-v0", PLAIN),
    "Stock MountainCar-v0, defaults": against_bare("MountainCar-v0", {})
    | {
        "act and update": ours("own_loop", "MountainCar-v0", 50_000, {}),
        "a callback on every step": ours("learn", ["MountainCar-v0"], 50_000, {}, "callback"),
    },
    "Stock CartPole-v1, λ = 0": against_bare("CartPole-v1", PLAIN),
    "Stock CartPole-v1, defaults": against_bare("CartPole-v1", {}),
    "Stock Blackjack-v1, defaults": against_bare("Blackjack-v1", {}),
    "SyncVectorEnv of 8 MountainCar-v0, λ = 0": against_bare("MountainCar-v0", PLAIN, "sync"),
    "SyncVectorEnv of 8 CartPole-v1, λ = 0": against_bare("CartPole-v1", PLAIN, "sync"),
    "SyncVectorEnv of 8 CartPole-v1, defaults": against_bare("CartPole-v1", {}, "sync"),
    "CartPoleVectorEnv of 8, λ = 0": against_bare("CartPole-v1", PLAIN, "vector_entry_point"),
    "CartPoleVectorEnv of 8, defaults": against_bare("CartPole-v1", {}, "vector_entry_point"),
    "predict, one observation": {
        "SB3's DQN": ours("predict", "dqn", 1, 5_000),
        "ours": ours("predict", "ours", 1, 100_000),
    },
    "predict, 10,000 observations": {
        "SB3's DQN": ours("predict", "dqn", 10_000, 20),
        "ours": ours("predict", "ours", 10_000, 500),
    },
    "Offline, on gq/MountainCar-v0": {
        "online, uniform behaviour": ours("learn", CAR, 2_000_000, {"behavior_policy": "uniform"}),
        "offline, 500,000 steps, 10 epochs": ours("offline", 500_000, 10),
        "offline, 500,000 steps, 1 epoch": ours("offline", 500_000, 1),
        "offline, 500,000 steps, least squares": ours("offline", 500_000, None),
    },
    "save and load": {
        "5,808 weights": ours("save_and_load", "tiles", 100),
        "4.3 million weights": ours("save_and_load", "tiles:16:300", 1),
    },
    "Logging, MDP3": logging_cost("MDP3", 400_000_000),
    "Logging, Taxi-v4": logging_cost("Taxi-v4", 1_600_000),
    "Logging, MountainCar-v0": logging_cost("MountainCar-v0", 1_400_000),
}


def measure(cases, rounds):
    workers = {}
    for name, call in cases.items():
        python = PEERS_PYTHON if call[0] == "peers" else sys.executable
        workers[name] = worker = subprocess.Popen(
            [python, HERE / "worker.py", json.dumps(call)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
            env=(earlier.environment() if name == RELEASE else os.environ) | ONE_THREAD,
        )
        if not worker.stdout.readline():
            raise SystemExit(f"{name} could not start")
    results = {name: [] for name in cases}
    for _ in range(rounds):
        for name, worker in workers.items():
            worker.stdin.write("\n")
            results[name].append(tuple(map(float, worker.stdout.readline().split())))
    for worker in workers.values():
        worker.communicate()
    return {name: (statistics.median(rate for rate, _ in each), each[-1][1]) for name, each in results.items()}


if __name__ == "__main__":
    print("| Work | Case | Per CPU second | Ratio | Peak MB |\n|---|---|--:|--:|--:|")
    for title, cases in GROUPS.items():
        if not sys.argv[1:] or any(word in title for word in sys.argv[1:]):
            measured = measure(cases, rounds=3 if title.startswith(("Logging", "Offline")) else 5)
            base = next(iter(measured.values()))[0]
            for number, (name, (rate, peak)) in enumerate(measured.items()):
                print(
                    f"| {'' if number else title} | {name} | {float(f'{rate:.3g}'):,.0f} | "
                    f"{rate / base:.3g} | {peak:.0f} |",
                    flush=True,
                )
