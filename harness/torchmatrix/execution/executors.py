"""The registry of executors. Each is imported only when it is used, since Dask is optional."""

import pkgutil

from torchmatrix.execution.executor import Executor, Setup

EXECUTORS = {
    "local": "torchmatrix.execution.local_executor:LocalExecutor",
    "dask": "torchmatrix.execution.dask.dask_executor:DaskExecutor",
}


def make_executor(setup: Setup) -> Executor:
    name = "local" if setup.scheduler is None else "dask"
    executor_type: type[Executor] = pkgutil.resolve_name(EXECUTORS[name])
    return executor_type(setup)
