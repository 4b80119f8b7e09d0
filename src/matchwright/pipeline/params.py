"""The parts of params.yaml that every task has."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

VERSION = 1


class Section(BaseModel):
    """Keys of params.yaml. An unknown one is refused."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    def plain(self) -> dict[str, Any]:
        """As JSON holds it."""
        return self.model_dump(mode="json")


def section(kind: type[BaseModel], description: str) -> Any:
    """A field for the section of class `kind`, with its `description`. Left out, it has its defaults."""
    return Field(default_factory=kind, description=description)


class WorkerParams(Section):
    count: int | None = Field(
        None, ge=1, le=512, description="Worker processes on this machine; null is one a core."
    )
    dask: str | None = Field(
        None, description="local, or a scheduler's address such as tcp://10.0.0.5:8786; null is no Dask."
    )
    gpus: float | None = Field(
        None,
        ge=0,
        allow_inf_nan=False,
        description="GPUs for each trial, such as 2 or 0.25; null spreads the workers over all.",
    )
    threads: int | None = Field(
        None, ge=1, description="Threads for each trial, which can change its last bits; null is one."
    )

    @field_validator("dask")
    @classmethod
    def _is_a_cluster(cls, dask: str | None) -> str | None:
        if dask not in (None, "local") and not str(dask).rpartition(":")[2].isdecimal():
            raise ValueError(
                f"{dask!r} is no cluster. Give local, null or an address such as tcp://host:8786."
            )
        return dask
