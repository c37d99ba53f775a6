"""A network's name: a family, with any switches joined by `+`, such as `yolov5+se+eiou`."""

from dataclasses import dataclass

from wiltscout.errors import InputError

ATTENTION = ("se", "cbam", "eca", "ca")
BOX_LOSS = ("ciou", "eiou", "nwd")
# At most one switch of each group.
FAMILIES: dict[str, tuple[tuple[str, ...], ...]] = {
    "yolov5": (ATTENTION, ("bifpn",), BOX_LOSS, ("levels",)),
    "yolov8": (ATTENTION, ("ghost",), ("dcn",), BOX_LOSS),
    "yolov11": (ATTENTION, ("ghost",), ("dcn",), BOX_LOSS),
    "unet": (),
    "segnet": (),
    "fcn": (),
}
PAPERS = {f"{name}bie-yolov5": f"yolov5+{name}+bifpn+eiou" for name in ATTENTION} | {
    "yolo-cngd": "yolov11+cbam+ghost+dcn+nwd"
}
NAMES = (*PAPERS, *FAMILIES)
# The pine wilt paper's Table 3, in its order.
ABLATION = (
    "yolov5",
    "yolov5+se",
    "yolov5+bifpn",
    "yolov5+eiou",
    "yolov5+se+bifpn",
    "yolov5+bifpn+eiou",
    "yolov5+se+eiou",
    "sebie-yolov5",
)


@dataclass(frozen=True)
class Design:
    family: str
    switches: frozenset[str]

    @classmethod
    def parse(cls, name: str) -> "Design":
        first, *added = name.lower().split("+")
        family, *switches = *PAPERS.get(first, first).split("+"), *added
        if family not in FAMILIES:
            raise InputError(f"Unknown network {name!r}: choose from {', '.join(NAMES)}.")
        groups = FAMILIES[family]
        if sum(not set(group).isdisjoint(switches) for group in groups) != len(switches):
            allowed = ", ".join("+" + "|".join(group) for group in groups) or "no switches"
            raise InputError(f"There is no network {name!r}: {family} takes {allowed}.")
        return cls(family, frozenset(switches))

    @property
    def segments(self) -> bool:
        return not self.family.startswith("yolo")

    @property
    def attention(self) -> str | None:
        return next(iter(self.switches.intersection(ATTENTION)), None)

    @property
    def box_loss(self) -> str:
        return next(iter(self.switches.intersection(BOX_LOSS)), "ciou")
