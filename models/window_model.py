"""A model that a framework or a function runs, one batch of windows at a time."""

from dataclasses import replace
from functools import partial

from tiler.errors import GeometryError, ModelError, NotAMapError, TilerError
from tiler.geometry import AXES, Box, Span
from tiler.models import opaque
from tiler.models.backend import Backend, Calling
from tiler.models.derived import Derived, activation_bytes
from tiler.models.executor import Job, Model
from tiler.models.labels import SCORES, LabelRule
from tiler.models.probing import Prober
from tiler.models.request import Request
from tiler.models.seams import require_no_seams
from tiler.models.windows import WindowExecutor, checked_result

_GPU_BATCH = 4
_PROBE_CORE = 32


class WindowModel(Model):
    def __init__(
        self,
        backend: Backend,
        request: Request,
        derived: Derived | TilerError | None = None,
        notes: tuple[str, ...] = (),
    ) -> None:
        """Unless the geometry is `derived`, the last of the `notes` says why it is not known."""
        self._is_classifier = isinstance(derived, NotAMapError)
        derived = derived if isinstance(derived, Derived) else None
        self.executor, self.halo, self.returns, self.notes = backend.name, request.halo, request.returns, notes
        self._backend, self._request, self._derived = backend, request, derived
        self.geometry = next(iter(derived.geometries.values())) if derived else opaque.declared_geometry(request)
        self.is_serial, self.declared_size = backend.is_serial, backend.declared_size
        if derived:
            request.check_against(self.geometry)
            self.graph = derived.graph
            self.layouts = {output.name: output.layout for output in derived.graph.outputs}

    def prepare(self, job: Job) -> WindowExecutor:
        backend, outputs = self._backend, self._derived.graph.outputs if self._derived else ()
        # Threads go either to windows or into one call, never both.
        threads = job.threads if backend.is_serial or (job.is_one_window and not job.is_chip) else 1
        calling = Calling(threads, self.layouts)
        prober = Prober(partial(backend.infer, calling), job.shape[2], backend.dtype_for(job.dtype))
        try:
            executor = self._probed(job, prober)
            batch = self._batch(executor, job, prober)
            activations = backend.activation_copies * executor.activation_bytes or prober.pixel_bytes()
        except TilerError:
            raise
        except Exception as error:
            if job.is_chip or (refusal := backend.refusal(error)) is error:  # whoever chose the chip explains
                raise
            raise refusal from error
        returns = {output.name: output.returns for output in outputs}
        executor = replace(
            executor,
            heads=[replace(h, returns=self.returns or returns.get(h.name, h.returns)) for h in executor.heads],
            batch=batch,
            weight_bytes=backend.weight_bytes + max(backend.library_bytes, prober.setup_bytes),
            activation_bytes=activations,
            probed_area=prober.largest_area * min(batch, 2),
        )
        if job.wants_labels and backend.makes_labels and not job.is_chip:
            return self._labelling(executor, calling)
        return executor

    def _probed(self, job: Job, prober: Prober) -> WindowExecutor:
        if self._derived:
            return self._from_graph(self._derived, job, prober)
        if job.halo is None and not job.is_one_window:
            if self._is_classifier:  # no halo would help
                raise GeometryError(self.notes[-1])
            raise GeometryError(
                " ".join(["The model's halo cannot be derived.", *self.notes[-1:]])
                + " Pass halo=, the number of pixels that it looks past each output pixel: 0 if it works pixel by "
                "pixel, 1 for a 3x3 filter. If it looks at its whole input, or takes only one size, pass blend=. "
                "If it gives one vector for each patch, pass that size as patch=."
            )
        return opaque.executor(prober, self._request, job, may_attend=bool(self.notes) and not job.halo)

    def _from_graph(self, derived: Derived, job: Job, prober: Prober) -> WindowExecutor:
        sized, heads = derived.specialised(job)
        uncropped = [sized.sizes[output.node] for output in sized.outputs]
        executor = WindowExecutor(prober.infer, sized.size, prober.bands, prober.dtype, heads, uncropped)
        executor = replace(executor, least_window=derived.least_window)
        if job.is_chip:
            probed = sized
        else:
            probed = derived.small_like(sized) if job.is_one_window else derived.at(_small_window(executor).shape)
        results = prober.results(probed.size)
        heads = [replace(head, dtype=results[head.name].dtype) for head in heads]
        for head, output in zip(heads, probed.outputs, strict=True):
            checked_result(results, head, [Box.of(probed.size)], probed.sizes[output.node])
        # A module's graph is only a trace of what runs, so it is held to the same test as a declared halo.
        seams = require_no_seams if self.executor == "torch" else None
        return replace(executor, heads=heads, sample_seams=seams, activation_bytes=activation_bytes(sized))

    def _batch(self, executor: WindowExecutor, job: Job, prober: Prober) -> int:
        batch = self._request.batch or (1 if self._request.device == "cpu" else _GPU_BATCH)
        if batch == 1 or (job.is_one_window and not job.is_chip):
            return 1
        if prober.takes_batches(executor.size if job.is_chip else _small_window(executor).shape):
            return batch
        if self._request.batch:
            raise ModelError(f"batch={batch} cannot be used: the model fails on a batch, or mixes its images. Omit it.")
        return 1

    def _labelling(self, scoring: WindowExecutor, calling: Calling) -> WindowExecutor:
        """Only labels leave the device. The seam check still compares scores, in which rounding can be allowed for."""
        rules = {head.name: LabelRule.of(head) for head in scoring.heads if head.returns in SCORES}
        heads = [
            replace(head, shape=head.shape[:2], dtype=rules[head.name].dtype, is_reduced=True)
            if head.name in rules
            else head
            for head in scoring.heads
        ]
        return replace(
            scoring,
            infer=partial(self._backend.infer, replace(calling, labels=rules)),
            heads=heads,
            sample_seams=lambda _, core, read: scoring.check_seams(core, read),
            activation_bytes=scoring.activation_bytes + scoring.result_bytes,
        )


def _small_window(executor: WindowExecutor) -> Box:
    """With room for a halo on both sides, where the image has it."""
    lengths = (_PROBE_CORE + executor.halo[axis] + 2 * executor.alignment[axis] for axis in AXES)
    return Box(*(executor.window(axis, Span(0, length)) for axis, length in enumerate(lengths)))
