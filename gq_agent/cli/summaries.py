"""Summaries for a person to read."""

import re
import shlex
from pathlib import Path

from gq_agent.support.aliases import Json
from gq_agent.support.text import printable

_MEASURES = {
    "exact/J": "J(θ)",
    "exact/grad_J_norm_sq": "‖∇J‖²",
    "exact/tracking_error": "tracking error",
    "exact/value_error": "value error",
    "exact/regret": "regret",
    "estimate/J": "J(θ), estimated",
    "estimate/tracking_error": "tracking error, estimated",
    "train/td_error": "mean |TD error|",
    "train/theta_norm": "‖θ‖",
    "rollout/ep_rew_mean": "return while learning",
}


def _short(value: object) -> str:
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    return re.sub(r"(?<![\w.])\d+\.\d{5,}(e[-+]\d+)?", lambda number: f"{float(number[0]):.4g}", text)


def of_settings(settings: Json) -> str:
    unused = {"sampling": "trajectory", "replay": 0, "offline_trace_decay": 0, "choose_features": True}
    shown = {
        name: value
        for name, value in settings.items()
        if value not in (None, {}, unused.get(name)) and value is not False
    }
    return "\n".join(
        f"  {name:<17}{printable(value if name == 'env' else _short(value))}" for name, value in shown.items()
    )


def tensorboard_hint(folder: str | Path) -> str:
    return f"Curves: tensorboard --logdir {shlex.quote(str(Path(folder).parent))}"


def _column(column: Json) -> str:
    labels = column["labels"]
    if labels is None:
        return f"Column {column['name']}: {'numbers' if column['kind'] == 'number' else column['kind']}"
    more = ", ..." if len(labels) > 8 else ""
    return f"Column {column['name']}: {len(labels):,} categories: {_short(labels[:8])}{more}"


def _of_fit(summary: Json) -> list[str]:
    """A least-squares fit has no step sizes, no behaviour policy and no curves."""
    fit, settings = summary["fit"], summary["settings"]
    used = {name: settings.get(name) for name in ("env", "dataset", "features", "target_policy", "gamma")}
    outcome = "converged" if fit["converged"] else "did NOT converge"
    return [
        "Settings",
        of_settings(used),
        "",
        f"{summary['status'].capitalize()} after {summary['steps']:,} transitions, in {summary['seconds']:.1f} s.",
        f"Method: a least-squares fit, which {outcome} in {fit['iterations']:,} iterations.",
        f"Made of: {fit['chosen']}.",
    ]


def _of_updates(summary: Json) -> list[str]:
    lines = ["Settings", of_settings(summary["settings"]), "", f"{'':<28}{'first':>11}{'last':>11}"]
    lines += [
        f"  {name:<26}{summary['first'][tag]:>11.4g}{summary['last'][tag]:>11.4g}"
        for tag, name in _MEASURES.items()
        if tag in summary["last"]
    ]
    speed = summary["steps_per_second"]
    pace = f", at {speed:,.0f} steps a second with logging" if speed else ""
    lines += ["", f"{summary['status'].capitalize()} after {summary['steps']:,} steps{pace}."]
    if fit := summary["fit"]:
        lines.append(f"Method: {fit['iterations']:,} passes of the update rule over the data.")
    if guard := summary["guard"]:
        why = "kept overshooting their bound" if guard["stage"] else "stayed near what the rewards allow"
        lines.append(f"Guard: stage {guard['stage']}; values {why}, so the correction is {guard['rule']}.")
    if summary["average_reward"] is not None:
        lines.append(
            f"No episode terminated, and γ = 1: the average reward a step is about {summary['average_reward']:.4g}."
        )
    return lines


def of_training(summary: Json) -> str:
    fitted = summary["fit"] and summary["fit"]["method"] == "least-squares"
    lines = _of_fit(summary) if fitted else _of_updates(summary)
    if summary["message"]:
        lines.append(summary["message"])
    if table := summary["table"]:
        lines += [printable(f"  {_column(column)}") for column in (*table["columns"], table["action"])]
        lines += map(printable, summary["settings"].get("notes", ()))
    if coverage := summary["coverage"]:
        lines.append(
            f"Coverage: the data supports {coverage['share']:.1%} of the actions in its states. "
            "The policy avoids the rest."
        )
        if coverage["unseen_actions"]:
            lines.append(f"Actions that it never shows: {_short(coverage['unseen_actions'])}.")
    if table:
        run, dataset = shlex.quote(summary["folder"]), shlex.quote(summary["settings"]["dataset"] or "FILE")
        lines.append(f"Check it: gq-agent evaluate {run} --dataset {dataset}")
    if summary["signal"]:
        lines.append(f"Go on with: gq-agent train --resume {shlex.quote(summary['folder'])}")
    files = "model.zip, settings.json, curves.png" if summary["picture"] else "model.zip, settings.json"
    return "\n".join([*lines, f"Files: {summary['folder']} ({files})", tensorboard_hint(summary["folder"])])


def of_evaluation(summary: Json) -> str:
    mean, low, high = summary["return"].values()
    spread = f" (95% interval {low:.4g} to {high:.4g})" if summary["episodes"] > 1 else ""
    lines = [
        f"Return of the greedy policy: {mean:.4g}{spread}, "
        f"over {summary['episodes']:,} episodes of {summary['mean_length']:,.1f} steps."
    ]
    if summary["diverged"]:
        lines.append("This model's weights have diverged.")
    if summary["episodes_cut"]:
        lines.append(
            f"{summary['episodes_cut']:,} episodes did not end and were cut short, "
            "so their returns are partial. See --max-steps."
        )
    if "regret" in summary:
        lines.append(f"Exact discounted regret: {summary['regret']:.4g}")
    lines += summary["notes"]
    lines += [printable(f"  in {state}: {action}") for state, action in summary.get("policy", {}).items()]
    return "\n".join(lines + [f"{kind.capitalize()}: {summary[kind]}" for kind in ("picture", "gif") if summary[kind]])
