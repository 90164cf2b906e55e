"""The logs that the page itself holds, so that it is of use without its folder."""

from collections.abc import Callable, Iterator

from torchmatrix.records.results import Results

# Characters: of each log, and of all.
LOG_HEAD, LOG_TAIL, ALL_LOGS = 4_000, 20_000, 2_000_000
TextOf = Callable[[str | None], str]


def embedded_logs(results: Results, text_of: TextOf) -> dict[str, str]:
    """By their path in the folder."""
    logs, room = {}, ALL_LOGS
    for name in dict.fromkeys(_most_wanted_first(results)):
        if name and room > 0 and (text := _excerpt(text_of(name))):
            logs[name] = text
            room -= len(text)
    return logs


def _most_wanted_first(results: Results) -> Iterator[str | None]:
    yield from (cell.log for cell in results.cells if cell.unexpected)
    yield from (trial.log for trial in results.trials)
    yield from (cell.log for cell in sorted(results.cells, key=lambda cell: cell.status == "pass"))


def _excerpt(text: str) -> str:
    if len(text) > LOG_HEAD + LOG_TAIL:
        cut = len(text) - LOG_HEAD - LOG_TAIL
        return f"{text[:LOG_HEAD]}\n[{cut:,} characters are only in the log file]\n{text[-LOG_TAIL:]}"
    return text
