"""`torchmatrix schema`."""

import json

from torchmatrix.plan.schema import matrix_schema
from torchmatrix.records import Results

DIALECT = "https://json-schema.org/draft/2020-12/schema"


def schema_text(of: str) -> str:
    schema = matrix_schema() if of == "matrix" else Results.model_json_schema()
    return json.dumps({"$schema": DIALECT, **schema}, indent=1)
