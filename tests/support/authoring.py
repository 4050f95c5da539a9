"""What lies behind `explain`, `schema`, `import` and the policy reference."""

from resilience_grpc._authoring.effective import level_values
from resilience_grpc._authoring.json_schema import policy_schema
from resilience_grpc._authoring.keys import keys_of
from resilience_grpc._authoring.reference import REGENERATE, policy_reference
from resilience_grpc._authoring.service_config import MAX_NAMES
from resilience_grpc._policy.kinds import UNSET
from resilience_grpc._policy.schema import REQUIRED

__all__ = [
    "MAX_NAMES",
    "REGENERATE",
    "REQUIRED",
    "UNSET",
    "keys_of",
    "level_values",
    "policy_reference",
    "policy_schema",
]
