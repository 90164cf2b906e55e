"""`torchmatrix cache`."""

import shutil
from datetime import datetime

from torchmatrix.cli.console import make_console, make_table
from torchmatrix.config.backends import backend_packages
from torchmatrix.core.files import GB
from torchmatrix.environments.store.store import CHECKOUTS
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.execution.cache.results import stored_results
from torchmatrix.judge.wording import counted, versions_label


def show_cache(prune_to_gb: float | None) -> int:
    console = make_console()
    tools = Toolbox(console.print)
    store = tools.store
    if prune_to_gb is not None:
        store.prune(int(prune_to_gb * GB))
    if prune_to_gb == 0:
        stored_results(store.root).clear()
        tools.index_cache.clear()
        shutil.rmtree(store.root / CHECKOUTS, ignore_errors=True)
    shown = ["torch", *backend_packages()]
    environments = store.environments()
    table = make_table(console, "Last used", "Python", "Packages", "Folder")
    for environment in environments:
        packages = versions_label({n: environment.packages[n] for n in shown if n in environment.packages})
        used = f"{datetime.fromtimestamp(environment.last_used):%Y-%m-%d %H:%M}"
        folder = environment.folder.name
        if environment.for_a_trial:
            folder += " (a trial's)"
        if environment.is_a_runtime:
            folder += " (a target's runtime)"
        table.add_row(used, environment.python, packages, folder)
    if environments:
        console.print(table)
    size = f"{store.size() / GB:.1f} GB of at most {store.cap / GB:g} GB"
    console.print(f"{counted(len(environments), 'environment')} in {store.root}: {size}.", soft_wrap=True)
    return 0
