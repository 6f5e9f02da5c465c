"""The tasks by name. Published figures use seeds 0 to 99; tune only on seeds from 1000 up."""

from pathlib import Path

from .recorded import SEED_SOURCE, SETS, Recorded, read_rows
from .rewritten import Rewritten
from .simulated import VARIANTS, Simulated
from .traps import TRAPS
from .world import World

SIMULATED, RECORDED = ("rewrites", *VARIANTS), tuple(SETS)
TASKS = (*SIMULATED, *RECORDED, *TRAPS)


def make_world(task: str, seed: int, data_dir: str | Path | None = None) -> World:
    """A recorded task reads `data_dir/responses/`."""
    if task not in TASKS:
        raise ValueError(f"No task is called {task!r}. Choose from: {', '.join(TASKS)}.")
    if task in TRAPS:
        return TRAPS[task](seed)
    if task in SIMULATED:
        return Simulated(task, seed) if task in VARIANTS else Rewritten(seed)
    file = Path("responses", f"{SETS[task]}.jsonl.gz")
    if data_dir is None or not (Path(data_dir) / file).is_file():
        raise ValueError(f"The task {task} replays {file}: pass --data-dir with the folder that holds it.")
    return Recorded(read_rows(Path(data_dir) / file), seed, SEED_SOURCE if task.endswith("smollm3") else None)
