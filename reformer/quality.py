"""What a model knows of how good each class's fakes are."""

from dataclasses import dataclass

VERDICTS = ("poor", "doubtful", "good")  # worst first


@dataclass(frozen=True)
class Quality:
    codec: str  # the kind that makes most of the class's fakes
    verdict: str
    reason: str  # one line: what is lost, and what to try
    windows: int = 0  # that it was trained on; 0 if unknown
    fixed_content: bool = False  # its captures share content, which the model therefore holds

    def __post_init__(self) -> None:
        if self.verdict not in VERDICTS:
            raise ValueError(f"a verdict is one of {', '.join(VERDICTS)}, not {self.verdict!r}")
