"""The gates of params.yaml. Each says what it takes, and what it asks of an evaluation."""

from vitrail.gates.champion import NonInferiority
from vitrail.gates.groups import Fairness, GroupFloor
from vitrail.gates.latency import Latency
from vitrail.gates.levels import Calibration, Ceiling, Floor, Lead
from vitrail.gates.resilience import Backdoor, Membership, Robustness, Stress
from vitrail.gates.rule import Rule

# In the order in which they are judged.
GATES: tuple[type[Rule], ...] = (
    Floor,
    Lead,
    NonInferiority,
    Fairness,
    GroupFloor,
    Ceiling,
    Calibration,
    Stress,
    Robustness,
    Membership,
    Backdoor,
    Latency,
)
