"""Twins and broken stores on Postgres."""

import psycopg

from . import flaws, kinds, protocols, sql


class Postgres(sql.Database):
    backend = "postgres"
    driver_error = psycopg.Error
    begin = "BEGIN"

    @staticmethod
    def connect(dsn):
        return psycopg.connect(dsn, autocommit=True)

    @staticmethod
    def run(db, statement, *values):
        return db.execute(statement.replace("?", "%s"), values)


class PostgresClaim(sql.Records, Postgres, protocols.Claim): ...


class PostgresResentClaim(sql.Records, Postgres, protocols.ResentClaim): ...


class PostgresExpiringClaim(sql.Records, Postgres, protocols.ExpiringClaim): ...


class PostgresLease(sql.Records, Postgres, protocols.Lease): ...


class PostgresReadThenWrite(flaws.ReadThenWrite, PostgresClaim): ...


class PostgresReleasesOnTimeout(flaws.ReleasesOnTimeout, PostgresClaim): ...


class PostgresDeletesOnSaveError(flaws.DeletesOnSaveError, PostgresClaim): ...


class PostgresDisownsClaim(flaws.DisownsClaim, PostgresResentClaim): ...


class PostgresEvictsLiveOwner(flaws.EvictsLiveOwner, PostgresLease): ...


class PostgresStaleTakeover(flaws.StaleTakeover, PostgresLease): ...


class PostgresFormerOwnerWrites(flaws.FormerOwnerWrites, PostgresLease): ...


class PostgresFormerOwnerAnswers(flaws.FormerOwnerAnswers, PostgresLease): ...


class PostgresFormerOwnerReleases(flaws.FormerOwnerReleases, PostgresLease): ...


class PostgresStuckAfterCrash(flaws.StuckAfterCrash, PostgresLease): ...


class PostgresStuckAfterError(flaws.StuckAfterError, PostgresLease): ...


class PostgresRetriesRenewLease(flaws.RetriesRenewLease, PostgresLease): ...


class PostgresShortLease(flaws.ShortLease, PostgresLease): ...


class PostgresLongLease(flaws.LongLease, PostgresLease): ...


class PostgresShortTtl(flaws.ShortTtl, PostgresExpiringClaim): ...


class PostgresUncheckedReplay(flaws.UncheckedReplay, PostgresClaim): ...


class PostgresUncheckedTakeover(flaws.UncheckedTakeover, PostgresLease): ...


class PostgresPayloadInKey(flaws.PayloadInKey, PostgresClaim): ...


class PostgresFoldsCase(flaws.FoldsCase, PostgresClaim): ...


class PostgresTruncatesKey(flaws.TruncatesKey, PostgresClaim): ...


class PostgresPayloadAsKey(flaws.PayloadAsKey, PostgresClaim): ...


class PostgresUnsortedFingerprint(flaws.UnsortedFingerprint, PostgresClaim): ...


class PostgresModuleLock(flaws.ModuleLock, PostgresClaim): ...


class PostgresModuleCache(flaws.ModuleCache, PostgresClaim): ...


class PostgresReleasesInFinally(flaws.ReleasesInFinally, PostgresLease): ...


class PostgresTransaction(Postgres, sql.Transaction): ...


class PostgresReadsBeforeBegin(sql.ReadsBeforeBegin, PostgresTransaction): ...


class PostgresEffectOutside(sql.EffectOutside, PostgresTransaction): ...


class PostgresKeyCommitsFirst(sql.KeyCommitsFirst, PostgresTransaction): ...


class PostgresDeletesOnCommitError(sql.DeletesOnCommitError, PostgresTransaction): ...


class PostgresUncheckedLoser(sql.UncheckedLoser, PostgresTransaction): ...


class PostgresPaddedKey(PostgresTransaction):
    """The column's type merges keys that differ only in trailing spaces."""

    defect = kinds.MERGED_KEYS
    schema = "CREATE TABLE calls (key char(255) PRIMARY KEY, payload text, result text)"
