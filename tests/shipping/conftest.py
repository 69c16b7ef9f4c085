import pytest

import ssel
from ssel.classifier import Classifier
from ssel.model_card import ModelCard
from tests.samples import CPU, tensor_sources, tiny_recipe


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    """Three heads that tell the stripes of `write_dataset` apart."""
    options = {"heads": 3}
    trained = ssel.fit(tensor_sources(), tiny_recipe(options={"ssel": options}, epochs=6), hardware=CPU)
    card = ModelCard(
        classes=["flat", "tall", "tiled"],
        image_size=16,
        kept_side=20,
        encoder="small_cnn",
        predictor="ssel",
        predictor_options=options,
    )
    (model := Classifier(card)).load_state_dict(trained.network.state_dict())
    (path := tmp_path_factory.mktemp("model") / "stripes.safetensors").write_bytes(model.as_safetensors())
    return path
