"""agent-once 0.1.0, unmodified. It never reruns an interrupted call, so it is at most once."""

import once

from retryproof import Adapter, InProgress, KeyConflict, OutcomeUnknown


class OnceSqlite(Adapter):
    backend = "sqlite"
    promise = "at-most-once"

    @classmethod
    def setup(cls, env):
        once.Once(env.dsn).close()

    def __init__(self, env):
        self.once = once.Once(env.dsn)

    def execute(self, key, payload, effect):
        try:
            return self.once.execute(lambda body: effect(body), key=key, body=payload)
        except once.KeyConflict as error:
            raise KeyConflict from error
        except once.EffectPending as error:
            raise InProgress from error
        except (once.EffectUnknown, once.EffectFailed) as error:
            raise OutcomeUnknown from error


class OncePostgres(OnceSqlite):
    backend = "postgres"
