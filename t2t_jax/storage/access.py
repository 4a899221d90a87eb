"""Turns Cloud Storage's authentication and permission errors into a cause and a remedy."""

import re

from t2t_jax.errors import UserError
from t2t_jax.storage.failures import causes

# The three clients (gcsfs, google-cloud-storage and TensorStore) show the cause only in their text.
_REMEDIES = {
    r"^(DefaultCredentials|Refresh)Error|^Unauthorized: 401|^HttpError: .*, 401$"
    r"|^NonRetryableError: .*credentials|UNAUTHENTICATED: ": (
        "Cloud Storage got no valid credentials",
        "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS to a "
        "key file. A VM or a pod needs a service account.",
    ),
    r"^OSError: Forbidden: |^Forbidden: 403|PERMISSION_DENIED: .*\b403\b": (
        "Cloud Storage refused access",
        "Give the account roles/storage.objectAdmin on the bucket. A VM also needs the scope "
        "cloud-platform.",
    ),
}


def refusal(error: BaseException) -> str | None:
    """Returns the message for an error that comes from missing or refused credentials."""
    for cause in causes(error):
        if isinstance(cause, UserError):  # which quotes only a part of the client's words
            continue
        for pattern, (problem, remedy) in _REMEDIES.items():
            if re.search(pattern, f"{type(cause).__name__}: {cause}", re.DOTALL):
                return f"{problem} ({' '.join(str(cause).split()):.400}).\n{remedy}"
    return None
