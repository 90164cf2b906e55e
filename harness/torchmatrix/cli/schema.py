"""`torchmatrix schema`."""

import json

from torchmatrix.config.matrix_schema import matrix_schema
from torchmatrix.records.stored import results_schema
from torchmatrix.targets.transports import target_types

DIALECT = "https://json-schema.org/draft/2020-12/schema"


def schema_text(of: str) -> str:
    schema = matrix_schema(target_types()) if of == "matrix" else results_schema()
    return json.dumps({"$schema": DIALECT, **schema}, indent=1)
