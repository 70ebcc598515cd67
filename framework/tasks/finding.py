"""Finding the task of a stored model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from framework.config.plugins import import_installed_plugins
from framework.tasks.abs_task import AbsTask
from framework.utils.errors import UserError

if TYPE_CHECKING:
    from framework.models.storage import StoredModel


def find_task(stored: "StoredModel", source: object) -> tuple[type[AbsTask], "StoredModel"]:
    """The task, and the model as that task reads it. A config never causes an import of its own choosing."""
    name = stored.config.get("task")
    if (task := _defined_task(name)) is None:
        import_installed_plugins()
        task = _defined_task(name)
    if task is not None:
        return _task_with_its_flags(task, stored), stored
    if stored.config.get("built_by_base_task") and (base := _defined_task(stored.config.get("base_task"))):
        return base, replace(stored, config=base.own_config(stored.config))
    raise UserError(
        f"{source} was trained by the task {name}. Pass the file that defines it with --import_module, "
        "or in Python import it first."
    )


def _task_with_its_flags(task: type[AbsTask], stored: "StoredModel") -> type[AbsTask]:
    """Release 0.2.0 stored a subclass's model under the name of its base, so only the added flags tell them apart."""
    keys = stored.config.keys() - stored.NOTES

    def has_flags(candidate: type[AbsTask]) -> bool:
        return keys <= {flag.dest for flag in candidate.get_parser().flags()}

    if has_flags(task):
        return task
    import_installed_plugins()
    return next(filter(has_flags, _subclasses(task)), task)


def _defined_task(name: object) -> type[AbsTask] | None:
    """Of several with one name, as after a notebook's cell has been run again, the newest."""
    return next((task for task in _subclasses(AbsTask) if task.stored_name() == name), None)


def _subclasses(task: Any) -> Iterator[type[AbsTask]]:
    for subclass in reversed(task.__subclasses__()):
        yield subclass
        yield from _subclasses(subclass)
