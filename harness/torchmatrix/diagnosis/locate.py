"""The smallest submodule that shows a failure, the first layer that diverges, and the source line."""

from collections.abc import Iterator

from torchmatrix.analysis.wording import counted
from torchmatrix.diagnosis.trials import Case, Tried
from torchmatrix.worker.messages import Layer, Probe
from torchmatrix.worker.protocol import FOREIGN_ROUTES, tap_name

_HOW = {"traceback": "from the traceback", "message": "from the error", "graph": "from the graph's source ranges"}
_NO_DIVERGENCE = {
    "pass": "The mismatch goes away when each layer's output is read, so the back end probably fuses layers wrongly.",
    "mismatch": "Each layer's output is right, so the fault is probably in the code between the layers.",
}


def locate(case: Case) -> None:
    if layer := case.whole.result.clues.raising_layer:
        _from_the_traceback(case, *layer)
    elif case.whole.result.route in FOREIGN_ROUTES:
        case.diagnosis.source = source = case.whole.result.clues.source
        said = "torchmatrix did not export this artifact, so no submodule can be tried alone."
        case.say("Where", f"{said} {_line(case, source)}" if source else said)
    elif _any_model_shows_it(case):
        case.say("Where", "The failure does not depend on your model. One linear layer fails the same way.")
    else:
        _by_reduction(case)


def _from_the_traceback(case: Case, name: str, kind: str) -> None:
    diagnosis = case.diagnosis
    diagnosis.module, diagnosis.source = name or None, case.whole.result.clues.source
    place = f"`{name}` ({kind})" if name else f"the forward() of {kind} itself"
    case.say("Where", f"Eager torch raises in {place}. {_line(case, diagnosis.source)}")
    if name:  # alone, it makes the smaller script
        alone = case.attempt(case.cell, f"only `{name}`", Probe(part=name))
        case.smallest = alone if alone.shows else case.smallest


def _any_model_shows_it(case: Case) -> bool:
    """As when a runtime is too old for the file's format. Each layer alone would show that too."""
    failure = case.fault.example
    if failure.status not in ("fail", "crash") or failure.stage not in ("export", "convert", "run"):
        return False
    return bool(case.attempt(case.cell, "one linear layer in place of the model", Probe(control=True)).shows)


def _by_reduction(case: Case) -> None:
    diagnosis, hint = case.diagnosis, case.whole.result.clues.source
    called_at: str | None = None
    kind, divergence, began = "", "", len(diagnosis.evidence)
    try:
        while found := next(_failing_layers(case, hint), None):
            layer, case.smallest = found
            diagnosis.module, kind, called_at = case.part, layer.kind, layer.called_at or called_at
            hint = case.smallest.result.clues.source or hint
        if case.fault.example.status == "mismatch":
            divergence, line = _first_divergence(case)
            called_at = line or called_at
    finally:  # also when time runs out
        diagnosis.source = hint or called_at
        trouble = sum(trial.status == "error" for trial in diagnosis.evidence[began:])
        doubt = f"Not confirmed: {counted(trouble, 'trial')} ended in an error of torchmatrix." if trouble else ""
        case.say("Where", " ".join(filter(None, [_reduction(case, kind), divergence, _line(case, hint), doubt])))


def _failing_layers(case: Case, hint: str | None) -> Iterator[tuple[Layer, Tried]]:
    """In the order of the forward pass, but first those that run the suspected file."""
    file, forms = (hint or "").rpartition(":")[0], set()
    for layer in sorted(case.smallest.result.clues.layers, key=lambda layer: file not in layer.files):
        # Wrong values may depend on the weights. An exception seldom does.
        if layer.form not in forms or case.fault.example.status == "mismatch":
            forms.add(layer.form)
            name = _within(case.part, layer.name)
            tried = case.attempt(case.cell, f"only `{name}`", Probe(part=name))
            if tried.shows:
                yield layer, tried


def _first_divergence(case: Case) -> tuple[str, str | None]:
    """No layer is wrong alone, so compare their outputs inside the part. Also gives the line that calls the first."""
    layers, prefix, called_at = case.smallest.result.clues.layers, "", None
    case.diagnosis.layer, said = None if layers else case.part or None, ""
    while layers:
        names, inside = [_within(prefix, layer.name) for layer in layers], _within(case.part, prefix)
        description = f"with the outputs of the layers in {f'`{inside}`' if inside else 'the model'}"
        result = case.attempt(case.cell, description, Probe(part=case.part, taps=names)).result
        diverging = (
            at for at, name in enumerate(names) if any(w.startswith(tap_name(name)) for w in result.wrong_outputs)
        )
        if (first := next(diverging, None)) is None:
            return said or _NO_DIVERGENCE.get(
                result.status, "The outputs of its layers could not be compared."
            ), called_at
        prefix, called_at = names[first], layers[first].called_at or called_at
        case.diagnosis.layer = name = _within(case.part, prefix)
        said = f"The first layer whose output diverges is `{name}`."
        layers = case.attempt(case.cell, f"only `{name}`", Probe(part=name)).result.clues.layers
    return said, called_at


def _reduction(case: Case, kind: str) -> str:
    if case.part:
        return (
            f"Submodule `{case.part}` ({kind}) fails the same way when it runs alone, "
            "on the inputs that it gets in the model."
        )
    if case.whole.result.clues.layers:
        return "No submodule fails this way when it runs alone."
    return "No submodule could be tried alone."


def _line(case: Case, hint: str | None) -> str:
    if not hint:
        return f"It is called from {case.diagnosis.source}." if case.diagnosis.source else "No source line was found."
    how = case.smallest.result.clues.source_from or case.whole.result.clues.source_from
    return f"The line is {hint}, {_HOW.get(how or '', _HOW['graph'])}."


def _within(parent: str, name: str) -> str:
    return ".".join(filter(None, [parent, name]))
