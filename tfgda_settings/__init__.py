"""The settings of each job, which are a command's flags and its Python call's keywords.

Nothing here imports Keras, so a command answers `--help` or a wrong flag at once.
"""

from tfgda_settings.continual import Continual
from tfgda_settings.declaring import Settings
from tfgda_settings.errors import InputError
from tfgda_settings.federate import Federate
from tfgda_settings.finetune import Finetune
from tfgda_settings.flag_lines import define, given, parse
from tfgda_settings.launch import launching
from tfgda_settings.presets import SIZES, settings_of, titles
from tfgda_settings.quiet import quiet_libraries
from tfgda_settings.ranges import Range, parse_axis
from tfgda_settings.serving import Serving

__all__ = [
    "SIZES",
    "Continual",
    "Federate",
    "Finetune",
    "InputError",
    "Range",
    "Serving",
    "Settings",
    "define",
    "given",
    "launching",
    "parse",
    "parse_axis",
    "quiet_libraries",
    "settings_of",
    "titles",
]
