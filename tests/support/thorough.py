"""The tests have a quick form, and a long one for RACKFIT_THOROUGH=1."""

import os

THOROUGH = os.environ.get("RACKFIT_THOROUGH") == "1"


def either(quick, thorough):
    return thorough if THOROUGH else quick
