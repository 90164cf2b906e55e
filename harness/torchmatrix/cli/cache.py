"""`torchmatrix cache`."""

from datetime import datetime

from torchmatrix.cli.console import make_console, make_table
from torchmatrix.environments.store import GB
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.execution.cache import ResultCache
from torchmatrix.plan.backends import backend_packages
from torchmatrix.report.wording import counted, versions_label


def show_cache(prune_to_gb: float | None) -> int:
    console = make_console()
    tools = Toolbox(console.print)
    store = tools.store
    if prune_to_gb is not None:
        store.prune(int(prune_to_gb * GB))
    if prune_to_gb == 0:
        ResultCache(store.root).shelf.clear()
        tools.answers.clear()
    shown = ["torch", *backend_packages()]
    environments = store.environments()
    table = make_table(console, "Last used", "Python", "Packages", "Folder")
    for environment in environments:
        packages = versions_label({n: environment.packages[n] for n in shown if n in environment.packages})
        used = f"{datetime.fromtimestamp(environment.last_used):%Y-%m-%d %H:%M}"
        whose = " (a trial's)" * environment.for_a_trial + " (a target's runtime)" * environment.is_a_runtime
        table.add_row(used, environment.python, packages, environment.folder.name + whose)
    if environments:
        console.print(table)
    size = f"{store.size() / GB:.1f} GB of at most {store.cap / GB:g} GB"
    console.print(f"{counted(len(environments), 'environment')} in {store.root}: {size}.", soft_wrap=True)
    return 0
