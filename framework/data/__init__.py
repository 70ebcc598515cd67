"""From a manifest to a batch: audio, data directories, preprocessing and collating."""

from typing import TYPE_CHECKING

from framework.utils.lazy import lazy_exports

if TYPE_CHECKING:
    from framework.data.collate import CommonCollateFn as CommonCollateFn
    from framework.data.preprocessor import CommonPreprocessor as CommonPreprocessor

__getattr__ = lazy_exports(CommonCollateFn="framework.data.collate", CommonPreprocessor="framework.data.preprocessor")
