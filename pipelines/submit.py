"""`hardmile submit`: any job as a Ray job, and its status, logs and end."""

import asyncio
import logging
import os
import secrets
import shlex
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from hardmile.actors.embedded_ray import environment
from hardmile.engine.storage.errors import HardmileError

from .submit_config import SubmitConfig

DEFAULT_ADDRESS = "http://127.0.0.1:8265"
# With `exec`, Ray's SIGTERM reaches the job, and not a shell that would end without waiting for it.
_ENTRY_POINT = f"exec python -m {__package__}.submitted"
_STOP_S = 60  # to commit what is finished; Ray's own limit is 3 s
_VERB = "hardmile_job"


@dataclass(frozen=True)
class JobStatus:
    id: str
    job: str
    state: str  # pending, running, succeeded, failed or stopped
    started: datetime
    seconds: float
    cause: str  # Ray's, where the job is waiting or did not fail by itself

    @classmethod
    def of(cls, details: Any) -> Self:
        started_s, ended_s = details.start_time / 1000, (details.end_time or time.time() * 1000) / 1000
        state = details.status.value.lower()
        has_cause = state == "pending" or (state == "failed" and (details.driver_exit_code or -1) < 0)
        # Between Ray's first line and the last one lies a traceback of its own.
        lines = (details.message or "").partition(", last available logs")[0].strip().splitlines()
        return cls(
            details.submission_id,
            details.metadata.get(_VERB, "other"),
            state,
            datetime.fromtimestamp(started_s, UTC),
            ended_s - started_s,
            " ".join(line.strip() for line in lines[:1] + lines[1:][-1:]) if has_cause else "",
        )

    @property
    def has_ended(self) -> bool:
        return self.state not in ("pending", "running")

    def __str__(self) -> str:
        minutes, seconds = divmod(round(self.seconds), 60)
        times = f"{self.started:%Y-%m-%d %H:%M} UTC  {minutes // 60}:{minutes % 60:02d}:{seconds:02d}"
        return f"{self.id}  {self.job}  {self.state}  {times}  {self.cause}".rstrip()


def submit(job: str, settings: Mapping[str, Any], **options: Any) -> str:
    """Sends a job with its own function's keys. Returns its id on success, or at once with `detach`."""
    from .parcel import copy_hardmile
    from .progress import counted, say
    from .settings import resolve
    from .shipping import pack_job

    config = resolve(SubmitConfig, options)
    parcel = pack_job(job, settings, config.include)
    if unset := [name for name in config.env if name not in os.environ]:
        raise HardmileError(f"env= names {unset[0]}, which is not set")
    if config.pip and not Path(config.pip).expanduser().is_file():
        raise HardmileError(f"pip={config.pip} must be a requirements file")
    variables = {"RAY_JOB_STOP_WAIT_TIME_S": str(_STOP_S), **{name: os.environ[name] for name in config.env}}
    job_id = config.id or f"{job}-{secrets.token_hex(4)}"
    with tempfile.TemporaryDirectory() as folder:
        runtime_env = {
            "working_dir": str(parcel.write(Path(folder, "job.zip"))),
            "py_modules": [str(copy_hardmile(Path(folder)))],
            "env_vars": variables,
            **({"pip": str(Path(config.pip).expanduser())} if config.pip else {}),
        }
        with _client(config.address) as client:
            if any(details.submission_id == job_id for details in client.list_jobs()):
                raise HardmileError(f"the cluster already has a job {job_id}; give another id=, or none")
            client.submit_job(
                entrypoint=_ENTRY_POINT, submission_id=job_id, runtime_env=runtime_env, metadata={_VERB: job}
            )
            sizes = parcel.sizes()
            files = f"{counted(len(sizes), 'file')} of yours ({sum(sizes.values()) / 1e6:.1f} MB)"
            say(f"Submitted {job_id} to {client.get_address()}, with Hardmile and {files}.")
    if config.detach:
        say(_how_to_return(job_id, config.address))
    else:
        follow(job_id, config.address)
    return job_id


def follow(job_id: str, address: str | None = None) -> None:
    """Prints the job's output from its start to its end. Raises HardmileError unless it succeeds."""

    async def echo(client: Any) -> None:
        async for text in client.tail_job_logs(job_id):
            print(text, end="", flush=True)

    with _client(address) as client:
        from aiohttp import ClientError

        _status(client, job_id)
        try:
            asyncio.run(echo(client))
            ended = _ended(client, job_id)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(f"detached. {_how_to_return(job_id, address)}") from None
        except (ClientError, OSError, RuntimeError) as error:
            raise HardmileError(f"lost the cluster ({error}). {_how_to_return(job_id, address)}") from error
    if ended.state == "stopped":
        raise HardmileError(f"{job_id} was stopped; submitting it again resumes the run")
    if ended.state == "failed":
        raise HardmileError(f"{job_id} failed: {ended.cause or 'its output says why'}")


def status(job_id: str, address: str | None = None) -> JobStatus:
    with _client(address) as client:
        return _status(client, job_id)


def logs(job_id: str, address: str | None = None) -> str:
    """The job's output so far."""
    with _client(address) as client:
        _status(client, job_id)
        return client.get_job_logs(job_id)


def stop(job_id: str, address: str | None = None) -> JobStatus:
    """As Ctrl-C would. Returns when the job has ended."""
    with _client(address) as client:
        _status(client, job_id)
        client.stop_job(job_id)
        return _ended(client, job_id)


def list_jobs(address: str | None = None) -> list[JobStatus]:
    """Hardmile's jobs on the cluster, oldest first."""
    with _client(address) as client:
        ours = [details for details in client.list_jobs() if _VERB in (details.metadata or {})]
    return sorted(map(JobStatus.of, ours), key=lambda found: found.started)


def _status(client: Any, job_id: str) -> JobStatus:
    for details in client.list_jobs():
        if details.submission_id == job_id:
            return JobStatus.of(details)
    raise HardmileError(f"{client.get_address()} has no job {job_id}; `hardmile submit list` shows its jobs")


def _ended(client: Any, job_id: str) -> JobStatus:
    while not (found := JobStatus.of(client.get_job_info(job_id))).has_ended:
        time.sleep(0.3)
    return found


def _how_to_return(job_id: str, address: str | None) -> str:
    command = "hardmile submit " + (f"address={shlex.quote(address)} " if address else "")
    return f"The job goes on: `{command}logs {job_id}` follows it, and `{command}stop {job_id}` ends it."


@contextmanager
def _client(address: str | None) -> Iterator[Any]:
    """Ray's client, with its errors as ours."""
    if not find_spec("aiohttp"):
        raise HardmileError("`submit` needs Ray's Jobs client; install it with: pip install '.[cluster]'")
    if address and not address.startswith(("http://", "https://")):
        raise HardmileError(
            f"address={address} must be the URL of Ray's dashboard, such as {DEFAULT_ADDRESS}"
        )
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient
    from requests import RequestException

    address = address or os.getenv("RAY_API_SERVER_ADDRESS") or os.getenv("RAY_ADDRESS") or DEFAULT_ADDRESS
    logged = logging.root.manager.disable
    logging.disable(logging.INFO)  # Ray names each upload by its hash
    try:
        with environment({"RAY_API_SERVER_ADDRESS": address}):  # Ray prefers it to an argument
            client = JobSubmissionClient()
        yield client
    except AuthenticationError as error:
        raise HardmileError(
            f"{address} did not accept a token. Set RAY_AUTH_MODE=token, and put the cluster's in "
            "~/.ray/auth_token or in a file that RAY_AUTH_TOKEN_PATH names; for a cluster without "
            "authentication, set RAY_AUTH_MODE=disabled"
        ) from error
    except (ConnectionError, RequestException) as error:
        raise HardmileError(
            f"no Ray dashboard answers at {address}; give address=URL, or open a tunnel to it with "
            "`ray dashboard FILE` or `kubectl port-forward`"
        ) from error
    except (RuntimeError, ValueError) as error:
        raise HardmileError(f"Ray at {address}: {error}") from error
    finally:
        logging.disable(logged)
