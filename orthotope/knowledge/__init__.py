"""What is known about hardware and programs. Importing this does not import rdflib."""

from .queries import check, cpu_target, gpu_target, may_alias, remember, remembered
from .tunings import Tuning

__all__ = ["Tuning", "check", "cpu_target", "gpu_target", "may_alias", "remember", "remembered"]
