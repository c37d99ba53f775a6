"""What the shipped detector's files say about where it came from."""

from wiltscout.inference.card import ModelCard

CONFIDENCE = 0.51
CREDITS = {
    "discoloured-trees": "dorbodwolf; the repository is public domain, and is silent on the images",
    "pdt-pine": "Zhou, Xing, Han, Qi and Li (ECCV 2024); CC BY 4.0, known only at second hand",
    "huoditang": "CHH-github; CC BY 4.0",
    "neon-crowns, neon-plots": "Ben Weinstein and Weecology, MIT; NEON's imagery, CC0 or CC BY 4.0",
    "larch-damage": "Swedish Forest Agency (2021); CDLA-Permissive, known only at second hand",
    "bare-soil": "Dennis Baldwin; CC0 1.0",
    "autumn-leafoff": "OpenDroneMap, added by Dakota Benjamin; CC0 1.0",
}
TEACHER_CREDITS = {"the teacher's facebook/dinov2-small": "Meta AI; Apache 2.0"}


def credited(card: ModelCard, had_teacher: bool) -> ModelCard:
    """Every flight stores this card, so it leaves out the stages before the last."""
    provenance = {name: card.provenance[name] for name in ("dataset", "recipe", "step")}
    provenance["credit"] = (CREDITS | TEACHER_CREDITS) if had_teacher else CREDITS
    provenance["finds"] = "Discoloured and dead crowns, which are not confirmed pine wilt"
    return card.model_copy(update={"confidence": CONFIDENCE, "provenance": provenance})
