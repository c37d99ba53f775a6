"""Makes the shipped detector: `python -m wiltscout_models.shipped IMAGERY START FOLDER`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from wiltscout.inference.model import SHIPPED
from wiltscout_models.checkpoint import Checkpoint
from wiltscout_models.export import export
from wiltscout_models.hardware import Hardware
from wiltscout_models.quantizing import quantize_model
from wiltscout_models.shipped import imagery as sets
from wiltscout_models.shipped.credits import credited
from wiltscout_models.shipped.stages import Stages


def main(
    imagery: Annotated[Path, typer.Argument(help="The folder of the model card's data sets.")],
    start: Annotated[Path, typer.Argument(help="The .torchscript that 0.1.0 shipped.")],
    folder: Annotated[Path, typer.Argument(help="For each stage's result, and the model.")],
    without: Annotated[
        list[str] | None, typer.Option(help="A folder to leave out, such as pdt-pine/train.")
    ] = None,
    teacher: Annotated[bool, typer.Option(help="Distil a teacher, which takes a GPU.")] = True,
    steps: Annotated[int | None, typer.Option(min=1, help="To shorten the last stage.")] = None,
) -> None:
    """Train the shipped detector. Run it again to go on after a stop."""
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    folder.mkdir(parents=True, exist_ok=True)
    watched = sets.read_forest(imagery, sets.WATCHED)
    whole = sets.Imagery.read(imagery)
    forests = {forest.folder: forest for forest in whole.scenes}
    if unknown := set(without or []) - set(forests):
        raise typer.BadParameter(f"{unknown.pop()} is none of {', '.join(forests)}.")
    taught = whole.without(*(forests[name] for name in without or []))
    stages = Stages(taught, watched, Checkpoint.traced(start), folder, Hardware.choose())
    model = stages.distilled(steps) if teacher else stages.from_labels(steps)
    out = folder / SHIPPED.name
    export(model.network, credited(model.card, teacher), out)
    varied = sets.DISCOLOURED, sets.PDT, sets.UNLABELLED
    pictures = [p.source.path for forest in varied for p in taught.scenes.get(forest, [])]
    print(quantize_model(out, pictures))


if __name__ == "__main__":
    typer.run(main)
