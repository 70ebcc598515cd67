"""``speechtask train TASK ...`` hands over to the task's own ``main``."""

from collections.abc import Sequence

from framework.config.parser import import_named_modules
from framework.tasks import task_choices
from framework.utils.errors import UserError
from framework.utils.process import tune_for_training


def run(argv: Sequence[str]) -> int:
    name, *rest = import_named_modules(argv) or [""]
    tasks = ",".join(map(str, task_choices.choices()))
    if name in ("-h", "--help"):
        print(f"usage: speechtask train {{{tasks}}} --train_data DIR --valid_data DIR --output_dir EXP ...")
        print("\nSee `speechtask train TASK --help` for a task's flags.")
        return 0
    if not name or name.startswith("-"):
        raise UserError(f"name the task first: speechtask train {{{tasks}}} ...")
    tune_for_training()
    task = task_choices.get_class(name)
    args = task.parse_args(rest, f"speechtask train {name}")
    task.tune_for_model(args)
    task.main(args)
    return 0
