"""Reads the versioned JSON files that users keep."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from torchmatrix.core.errors import UsageError

Record = TypeVar("Record", bound=BaseModel)


def read_record(kind: type[Record], path: Path, remedy: str) -> Record:
    try:
        return kind.model_validate_json(path.read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. {remedy}") from None
    except ValidationError as error:
        detail = error.errors()[0]
        if detail["loc"] == ("format",):
            raise UsageError(f"{path} is from a later torchmatrix. Upgrade this one.") from None
        place = ".".join(map(str, detail["loc"])) or "the file"
        raise UsageError(f"{path} is damaged, or another kind of file ({place}: {detail['msg']}). {remedy}") from None
