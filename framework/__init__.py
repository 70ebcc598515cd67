"""speechtask: speech tasks with swappable parts on one trainer."""

from typing import TYPE_CHECKING

from framework.utils.lazy import lazy_exports

if TYPE_CHECKING:
    from framework.api.loading import load as load
    from framework.config.class_choices import ClassChoices as ClassChoices
    from framework.utils.errors import UserError as UserError

__version__ = "0.3.0"
__getattr__ = lazy_exports(
    ClassChoices="framework.config.class_choices",
    UserError="framework.utils.errors",
    load="framework.api.loading",
)
