"""Whether a run may take up the work that an earlier one left."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

from tiler.errors import ResumeError
from tiler.io.protocols import ResumableSink
from tiler.journal import Fingerprint, Journal
from tiler.options import Settings
from tiler.outputs import Output

_PARTS = {"model": "model", "source": "input", "options": "options", "output": "output", "key": "resume= key"}


class Recovery:
    def __init__(self, outputs: Sequence[Output], settings: Settings, of_run: Callable[[], Fingerprint]) -> None:
        """`of_run` may have to look at many files, so it is called only where it matters."""
        self._settings, self._of_run = settings, of_run
        self._outputs = [(product, sink) for product, sink in outputs if isinstance(sink, ResumableSink)]
        self._is_whole = len(self._outputs) == len(outputs)

    @property
    def sinks(self) -> list[ResumableSink]:
        return [sink for _, sink in self._outputs]

    def fingerprints(self) -> list[Fingerprint] | None:
        """For each sink's journal, or None if this run cannot be resumed."""
        if not self._is_whole:
            return None
        key, of_run = self._key, self._of_run()
        return self._of_sinks(of_run) if key is not None or None not in of_run.values() else None

    def earlier_work(self) -> Journal | None:
        """Refuses to throw away the work of another run, unless that was asked for."""
        found = [sink.journal() for sink in self.sinks] if self._settings.resume is not False else []
        if not any(found):
            return None
        try:
            expected = self._of_sinks(self._of_run())
            journals = list(map(self._checked, self.sinks, found, expected))
        except ResumeError:
            if self._settings.overwrite:
                return None
            raise
        if not self._is_whole or not all(journals):
            return None
        shared = reduce(lambda first, other: first and other and first.shared_with(other), journals)
        return shared and replace(shared, fingerprint={})

    @property
    def _key(self) -> str | None:
        return self._settings.resume if isinstance(self._settings.resume, str) else None

    def _of_sinks(self, of_run: Fingerprint) -> list[Fingerprint]:
        return [
            {**of_run, "output": f"{product.spec.name}: {product.spec} in chunks of {sink.chunks}", "key": self._key}
            for product, sink in self._outputs
        ]

    def _checked(self, sink: ResumableSink, data: bytes | None, expected: Fingerprint) -> Journal | None:
        if data is None:
            return None
        journal = Journal.decoded(data, sink.partial_name)
        # A named run has digests even of parts that are not wholly known, which say nothing without its name.
        parts = [part for part in _PARTS if expected[part] or part == "key" or not journal.fingerprint.get("key")]
        if changed := [_PARTS[part] for part in parts if journal.fingerprint.get(part) != expected[part]]:
            raise ResumeError(
                f"{sink.partial_name} holds unfinished work from a run that differs in its {' and '.join(changed)}. "
                "Repeat that run to finish it, or pass resume=False to start over."
            )
        return journal
