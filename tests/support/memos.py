"""Answers that are worked out once for all tests, since each run or empty store would get the same again."""

import functools
import os

from torchmatrix.environments.index.access import Certificates
from torchmatrix.environments.pythons import interpreters
from torchmatrix.environments.uv import Uv
from torchmatrix.execution.cache import results


def remember(patch, owner, name, key_of, succeeded=bool):
    """Replaces a function by one that keeps its first success for each key. A key of None is never kept."""
    function, answers = getattr(owner, name), {}

    @functools.wraps(function)
    def remembering(*arguments, **keywords):
        if (key := key_of(*arguments, **keywords)) in answers:
            return answers[key]
        answer = function(*arguments, **keywords)
        if key is not None and succeeded(answer):
            answers[key] = answer
        return answer

    patch.setattr(owner, name, remembering)


def listing_of_pythons(_uv, *words, **_variables):
    settings = sorted((name, value) for name, value in os.environ.items() if name.startswith("UV_PYTHON"))
    return (*words, *settings) if words[:2] == ("python", "list") else None


def trusted_by(certificates, *, verifies):
    settings = certificates._settings
    named = (settings.certificate_file, settings.certificate_folders, settings.client_certificate)
    return (*named, settings.system_certificates, verifies)


def remember_slow_answers(patch):
    remember(patch, results, "_digest_of_sources", lambda: ())
    remember(patch, interpreters, "_probe", lambda path: (path, path.stat().st_ctime_ns))
    remember(patch, Uv, "run", listing_of_pythons, succeeded=lambda done: not done.returncode)
    remember(patch, Certificates, "_new_context", trusted_by)
