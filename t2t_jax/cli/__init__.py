"""The `t2t-jax` command."""

import logging
import os
import sys
from collections.abc import Sequence

from t2t_jax.cli.parser import parse
from t2t_jax.errors import Interrupted, UserError

EXIT_INTERRUPTED = 75  # EX_TEMPFAIL: a launcher should run the same command again


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(sys.argv[1:] if arguments is None else arguments)
    os.environ.setdefault("EPATH_USE_TF", "0")  # reading a file is no reason to load TensorFlow
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")  # before JAX sets it lower
    from t2t_jax.cli import allocator, commands, console

    if options.command == "train":
        allocator.keep_freed_memory()
    console.log_to_stderr()
    try:
        getattr(commands, options.command)(options)
    except Interrupted as stop:
        logging.getLogger(__name__).info("%s", stop)
        sys.exit(EXIT_INTERRUPTED)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # `| head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
