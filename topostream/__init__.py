"""topostream, a GPU and RDMA scheduler for Kubernetes.

What this module exports is the public Python API, and public.py lists it. Every other module is internal.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from topostream.public import *  # noqa: F403
else:
    # The API is imported on first use, so that a command loads only what it needs.

    def __getattr__(name: str) -> object:
        if not name.isidentifier() or find_spec(f"topostream.{name}"):  # `import` loads a submodule after this error.
            raise AttributeError(f"module 'topostream' has no attribute {name!r}")
        return getattr(import_module("topostream.public"), name)

    def __dir__() -> list[str]:
        return [*globals(), *import_module("topostream.public").__all__]
