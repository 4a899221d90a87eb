"""The `t2t-jax` command."""

import logging
import os
import sys
import traceback
from argparse import Namespace
from collections.abc import Sequence

from t2t_jax.cli.parser import parse
from t2t_jax.errors import Interrupted, UserError

EXIT_INTERRUPTED = 75  # EX_TEMPFAIL: a launcher should run the same command again


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(sys.argv[1:] if arguments is None else arguments)
    _set_environment(options)
    from t2t_jax.cli import commands, console

    console.set_up_streams()
    console.end_on_sigterm()
    try:
        getattr(commands, options.command)(options)
    except Interrupted as stop:
        logging.getLogger(__name__).info("%s", stop)
        sys.exit(EXIT_INTERRUPTED)
    except BrokenPipeError:  # `| head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        _fail(141)
    except console.Terminated:
        _fail(EXIT_INTERRUPTED)
    except KeyboardInterrupt:
        _fail(130)
    except (UserError, OSError) as error:
        _fail(f"Error: {error}")
    except Exception:
        _fail(traceback.format_exc().rstrip())


def _set_environment(options: Namespace) -> None:
    """What libraries read when they are imported."""
    from t2t_jax.cli.allocator import keep_freed_memory

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    if options.command == "train":
        keep_freed_memory()
    target = options.target if options.command == "plan" else None
    if options.command in ("prepare", "average", "export") or target:
        os.environ["JAX_PLATFORMS"] = "cpu"  # a run beside this command may hold the chips
    if target:  # all that libtpu would ask the cloud's metadata server
        os.environ["TPU_SKIP_MDS_QUERY"] = "1"
        os.environ["TPU_ACCELERATOR_TYPE"] = target
        os.environ["TPU_WORKER_HOSTNAMES"] = "localhost"
        os.environ["ALLOW_MULTIPLE_LIBTPU_LOAD"] = "true"


def _fail(status: int | str) -> None:
    jax = sys.modules.get("jax")
    if not (jax and jax.distributed.is_initialized()):
        sys.exit(status)
    # A regular exit would wait for the other processes, which are waiting for this one.
    if isinstance(status, str):
        print(status, file=sys.stderr, flush=True)
    os._exit(status if isinstance(status, int) else 1)
