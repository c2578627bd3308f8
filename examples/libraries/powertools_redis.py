"""Powertools for AWS Lambda on Redis, unmodified and with no Lambda context.

Powertools frees a key when the function raises, so it is at least once. Without a context it
cannot tell when an owner has died, so a claim lasts as long as a result: the lease is the TTL.
"""

import os
import warnings

# Powertools imports boto3, which must not go looking for real credentials.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["AWS_ACCESS_KEY_ID"] = "dummy"
os.environ["AWS_SECRET_ACCESS_KEY"] = "dummy"

from aws_lambda_powertools.utilities.idempotency import (
    IdempotencyConfig,
    exceptions,
    idempotent_function,
)
from aws_lambda_powertools.utilities.idempotency.persistence.cache import CachePersistenceLayer

from retryproof import Adapter, InProgress, KeyConflict

warnings.filterwarnings("ignore", "Couldn't determine the remaining time left")


class Powertools(Adapter):
    """On 3.34.0 two overlapping callers both run the effect. Fixed in 3.35.0."""

    backend = "redis"
    promise = "at-least-once"
    lease = ttl = 3600
    validated_field = ""

    def __init__(self, env):
        # The key is put in a list because Powertools takes an empty string for no key at all.
        config = IdempotencyConfig("[key]", self.validated_field, expires_after_seconds=self.ttl)
        store = CachePersistenceLayer(url=env.dsn)

        @idempotent_function(data_keyword_argument="event", persistence_store=store, config=config)
        def handle(event, effect):
            return event["payload"], effect(event["payload"])

        self.handle = handle

    def execute(self, key, payload, effect):
        try:
            first, result = self.handle(event={"key": key, "payload": payload}, effect=effect)
        except exceptions.IdempotencyAlreadyInProgressError as error:
            raise InProgress from error
        except exceptions.IdempotencyValidationError as error:
            raise KeyConflict from error
        if not self.validated_field and first != payload:
            raise KeyConflict
        return result


class PowertoolsValidated(Powertools):
    """Powertools checks the payload. On 3.37.0 it refuses an identical retry. Fixed in 3.41.0."""

    validated_field = "payload"
