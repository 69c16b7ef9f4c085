"""Runs an exported model over image files, in bounded memory.

Each core takes whole batches, from the files to the logits. That keeps a batch in the core's own cache,
and no core waits for another to decode or to finish a layer.
"""

import math
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from threading import Lock

import numpy as np
import torch

from orchestrator.planning.user_code import allow_imports_from
from orchestrator.shipping.answers import Answer
from orchestrator.shipping.model_file import ModelFile
from orchestrator.storage import StorageError, location, read_unchanging
from ssel.batch import evaluation_batch_size
from ssel.classifier import CPU, Classifier, as_batch, read_safetensors
from ssel.errors import InputError
from ssel.hardware import Hardware
from ssel.images import try_decode
from ssel.onnx_file import OnnxModel

LARGEST_BATCH = 128  # of small images, so that a small folder still reaches every core


class Engine:
    def __init__(self, file: ModelFile) -> None:
        self.cores = torch.get_num_threads()
        self.model: Classifier | OnnxModel
        self.model, self.hardware = (OnnxModel.read(file.path(), 1), CPU) if file.is_onnx else _load(file)
        self.card = self.model.card
        self.hardware.tune_process()
        # A GPU holds one batch's activations, however many threads decode for it.
        self.turn = Lock() if self.hardware.is_gpu else nullcontext()

    def answers(self, paths: Sequence[str]) -> Generator[Answer | str, None, None]:
        """For each path in turn, its answer or why there is none."""
        # Winograd's kernels are four times as large, and take more images to repay their reading.
        most = evaluation_batch_size(self.card.image_size, self.hardware) * (
            2 if self.hardware.uses_winograd else 1
        )
        size = min(most, LARGEST_BATCH, math.ceil(len(paths) / self.cores))
        pool = ThreadPoolExecutor(self.cores, initializer=self._prepare_thread)
        coming: deque[Future[list[Answer | str]]] = deque()
        try:
            for start in range(0, len(paths), size):
                coming.append(pool.submit(self._answer, paths[start : start + size]))
                if len(coming) > 2 * self.cores:
                    yield from coming.popleft().result()
            while coming:
                yield from coming.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(self.cores)

    def _prepare_thread(self) -> None:
        torch.set_num_threads(1)
        self.hardware.make_current()

    def _answer(self, paths: Sequence[str]) -> list[Answer | str]:
        decoded = [self._decode(path) for path in paths]
        images = [own for own in decoded if not isinstance(own, str)]
        answers = iter(self._run(images) if images else ())
        return [own if isinstance(own, str) else next(answers) for own in decoded]

    def _decode(self, path: str) -> np.ndarray | str:
        try:
            return try_decode(read_unchanging(location(path)), self.card.kept_side)
        except StorageError:
            raise
        except OSError as error:
            return str(error.strerror)

    @torch.inference_mode()
    def _run(self, images: list[np.ndarray]) -> list[Answer]:
        with self.turn:
            batch = as_batch(images, self.card.image_size, self.hardware)
            with self.hardware.autocast():
                logits, head_logits = (own.float().cpu().numpy() for own in self.model.predict(batch))
        if not np.isfinite(logits).all():
            advice = " Try --precision fp32." * (self.hardware.precision != "fp32")
            raise InputError(f"The model's logits are not finite in {self.hardware.precision}.{advice}")
        return [*map(Answer, logits, head_logits.argmax(axis=2))]


def _load(file: ModelFile) -> tuple[Classifier, Hardware]:
    if file.trust_plugins:
        allow_imports_from([Path.cwd()])
    card, weights = read_safetensors(Path(file.path()), file.trust_plugins)
    hardware = _hardware(file, card.precision)
    model = Classifier(card, hardware)
    model.take_weights(weights, file.name)
    # In a lower precision, rewritten layers would round differently than they did in the trial.
    if not hardware.uses_winograd:
        return model, hardware
    from ssel.cpu_inference import sped_up  # loads Numba

    return sped_up(model), hardware


def _hardware(file: ModelFile, scored_in: str) -> Hardware:
    device = torch.device(file.device or "cpu")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"--device is {device}, but PyTorch sees {torch.cuda.device_count()} GPUs.")
    hardware = Hardware.detect(file.device, file.precision)
    is_other = file.precision == "auto" and hardware.precision != scored_in
    return Hardware.detect(file.device, "fp32") if is_other else hardware
