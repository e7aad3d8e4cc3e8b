"""Everything that depends on the operating system: folders, locks, local connections, stdio and processes.

The rest of the package uses the names of `basics` and `system`, and takes them from here. `system` is
imported when one of its names is first used, so that a short command never imports Trio.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from eyrie_trio.host.basics import *

if TYPE_CHECKING:
    from eyrie_trio.host.system import *
else:

    def __getattr__(name):
        return globals().setdefault(name, getattr(import_module("eyrie_trio.host.system"), name))
