"""The smallest submodule that shows a failure, the first layer that diverges, and the source line."""

from collections.abc import Iterator

from torchmatrix.diagnosis.lab import Case, Tried
from torchmatrix.records import Layer
from torchmatrix.worker.protocol import Probe, tap_name

_HOW = {"traceback": "from the traceback", "message": "from the error", "graph": "from the graph's source ranges"}


def locate(case: Case) -> None:
    diagnosis, hint = case.diagnosis, case.whole.result.clues.source
    called_at: str | None = None
    kind = ""
    try:
        while found := next(_failing_layers(case, hint), None):
            layer, case.smallest = found
            diagnosis.module, kind, called_at = case.part, layer.kind, layer.called_at or called_at
            hint = case.smallest.result.clues.source or hint
        if case.fault.example.status == "mismatch":
            called_at = _first_divergence(case) or called_at
    finally:  # also when time runs out
        diagnosis.source = hint or called_at
        case.say("Where", " ".join(_sentences(case, kind, by_its_call=not hint)))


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


def _first_divergence(case: Case) -> str | None:
    """No layer is wrong alone, so compare their outputs inside the part. Returns the line that calls the first."""
    case.diagnosis.layer = case.part or None
    layers, prefix, called_at = case.smallest.result.clues.layers, "", None
    while layers:
        names = [_within(prefix, layer.name) for layer in layers]
        inside = _within(case.part, prefix)
        purpose = f"with the outputs of the layers in {f'`{inside}`' if inside else 'the model'}"
        wrong = case.attempt(case.cell, purpose, Probe(part=case.part, taps=names)).result.wrong_outputs
        first = next((at for at, name in enumerate(names) if any(w.startswith(tap_name(name)) for w in wrong)), None)
        if first is None:
            break
        prefix, called_at = names[first], layers[first].called_at or called_at
        case.diagnosis.layer = name = _within(case.part, prefix)
        layers = case.attempt(case.cell, f"only `{name}`", Probe(part=name)).result.clues.layers
    return called_at


def _sentences(case: Case, kind: str, by_its_call: bool) -> Iterator[str]:
    diagnosis, clues = case.diagnosis, case.smallest.result.clues
    if diagnosis.module:
        yield f"`{diagnosis.module}` ({kind}) shows it alone, on the inputs that it gets in the model."
    else:
        yield "No submodule was found to show it alone." if clues.layers else "There is no submodule to reduce it to."
    if diagnosis.layer and diagnosis.layer != diagnosis.module:
        yield f"The first layer whose output diverges is `{diagnosis.layer}`."
    elif case.fault.example.status == "mismatch" and clues.layers:
        yield "Its layers were not seen to diverge: the fault is in the code between them, or in how they are fused."
    if not diagnosis.source:
        yield "No source line was found."
    elif by_its_call:
        yield f"It is called from {diagnosis.source}."
    else:
        how = _HOW.get(clues.source_from or case.whole.result.clues.source_from or "", _HOW["graph"])
        yield f"The line is {diagnosis.source}, {how}."


def _within(parent: str, name: str) -> str:
    return ".".join(filter(None, [parent, name]))
