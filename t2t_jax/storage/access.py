"""Turns the errors by which Cloud Storage's clients refuse access into a cause and a mend."""

import re

from t2t_jax.storage.failures import causes

# There are three clients, and only their words tell: gcsfs, google-cloud-storage and TensorStore.
_MENDS = {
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
        for pattern, (finding, mend) in _MENDS.items():
            if re.search(pattern, f"{type(cause).__name__}: {cause}", re.DOTALL):
                return f"{finding} ({' '.join(str(cause).split()):.400}).\n{mend}"
    return None
