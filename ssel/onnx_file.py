"""An exported model as one ONNX file, and that file in ONNX Runtime."""

import io
import logging
import os
import warnings
from contextlib import redirect_stderr
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from ssel.classifier import Classifier
from ssel.errors import InputError
from ssel.model_card import read_card
from ssel.network import Prediction

INPUT = "images"
OPSET = 18  # ONNX Runtime runs it from 1.14 on
MOST_BYTES = 2**31  # of a protocol buffer


def _prepare_packages(*names: str) -> None:
    # ONNX Runtime reports its use to Microsoft unless this is set before it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    if missing := [name for name in names if not find_spec(name)]:
        raise InputError(f"ONNX needs {', '.join(missing)}: pip install 'ssel-orchestrator[onnx]'")


class OnnxModel:
    def __init__(self, data: bytes, name: object, threads: int = 0) -> None:
        _prepare_packages("onnxruntime")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        try:
            self.session = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no other base
            raise InputError(f"ONNX Runtime cannot load {name}: {error!s:.400}") from error
        self.card = read_card(name, self.session.get_modelmeta().custom_metadata_map)

    @classmethod
    def read(cls, path: str | os.PathLike[str], threads: int = 0) -> "OnnxModel":
        return cls(Path(path).read_bytes(), path, threads)

    def predict(self, images: Tensor) -> Prediction:
        outputs = self.session.run(Prediction._fields, {INPUT: images.contiguous().numpy()})
        return Prediction(*map(torch.from_numpy, outputs))


class _BothOutputs(nn.Module):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.model.predict(images))


def as_onnx(model: Classifier) -> bytes:
    """Refuses a graph for which ONNX Runtime gives other answers than PyTorch."""
    _prepare_packages("onnx", "onnxruntime", "onnxscript")
    size, advice = model.card.image_size, "Export to a .safetensors file."
    if sum(tensor.nbytes for tensor in model.state_dict().values()) >= MOST_BYTES:
        raise InputError(f"One ONNX file holds at most 2 GiB, and this model is larger. {advice}")
    images = torch.rand(3, 3, size, size, generator=torch.Generator().manual_seed(0))
    try:
        data = _convert(model, images[:2])
        # At another batch size than the traced one, which a careless forward pass would have fixed.
        answers = OnnxModel(data, "it").predict(images)
        with torch.no_grad():
            expected = model.predict(images)
        tolerance = 1e-3 * max(1, expected.logits.abs().max().item())
        torch.testing.assert_close(answers, expected, rtol=0, atol=tolerance)
    except Exception as error:  # the exporter, the runtime and the comparison each raise their own kinds
        cause = " ".join(str(error.__cause__ or error).split())
        raise InputError(f"{model.card.encoder} does not convert to ONNX: {cause:.300} {advice}") from error
    return data


def _convert(model: Classifier, images: Tensor) -> bytes:
    import onnx
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    # The exporter warns of its own internals, and of operators that this model does not use.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
        program = torch.onnx.export(
            _BothOutputs(model).eval(),
            (images,),
            input_names=[INPUT],
            output_names=Prediction._fields,
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET,
            verbose=False,
        )
    assert program
    # Each node notes its stack trace, with the paths of this machine.
    ClearMetadataAndDocStringPass()(program.model)
    onnx.helper.set_model_props(graph := program.model_proto, model.card.metadata())
    return graph.SerializeToString()
