"""Twins and broken stores on SQLite."""

import sqlite3

from . import flaws, kinds, protocols, sql


class Sqlite(sql.Database):
    backend = "sqlite"
    driver_error = sqlite3.Error
    begin = "BEGIN IMMEDIATE"

    @staticmethod
    def connect(dsn):
        return sqlite3.connect(dsn, isolation_level=None, check_same_thread=False)

    @staticmethod
    def run(db, statement, *values):
        return db.execute(statement, values)


class SqliteClaim(sql.Records, Sqlite, protocols.Claim): ...


class SqliteResentClaim(sql.Records, Sqlite, protocols.ResentClaim): ...


class SqliteExpiringClaim(sql.Records, Sqlite, protocols.ExpiringClaim): ...


class SqliteLease(sql.Records, Sqlite, protocols.Lease): ...


class SqliteReadThenWrite(flaws.ReadThenWrite, SqliteClaim): ...


class SqliteReleasesOnTimeout(flaws.ReleasesOnTimeout, SqliteClaim): ...


class SqliteDeletesOnSaveError(flaws.DeletesOnSaveError, SqliteClaim): ...


class SqliteDisownsClaim(flaws.DisownsClaim, SqliteResentClaim): ...


class SqliteEvictsLiveOwner(flaws.EvictsLiveOwner, SqliteLease): ...


class SqliteStaleTakeover(flaws.StaleTakeover, SqliteLease): ...


class SqliteFormerOwnerWrites(flaws.FormerOwnerWrites, SqliteLease): ...


class SqliteFormerOwnerAnswers(flaws.FormerOwnerAnswers, SqliteLease): ...


class SqliteFormerOwnerReleases(flaws.FormerOwnerReleases, SqliteLease): ...


class SqliteStuckAfterCrash(flaws.StuckAfterCrash, SqliteLease): ...


class SqliteStuckAfterError(flaws.StuckAfterError, SqliteLease): ...


class SqliteRetriesRenewLease(flaws.RetriesRenewLease, SqliteLease): ...


class SqliteShortLease(flaws.ShortLease, SqliteLease): ...


class SqliteLongLease(flaws.LongLease, SqliteLease): ...


class SqliteShortTtl(flaws.ShortTtl, SqliteExpiringClaim): ...


class SqliteUncheckedReplay(flaws.UncheckedReplay, SqliteClaim): ...


class SqliteUncheckedTakeover(flaws.UncheckedTakeover, SqliteLease): ...


class SqlitePayloadInKey(flaws.PayloadInKey, SqliteClaim): ...


class SqliteFoldsCase(flaws.FoldsCase, SqliteClaim): ...


class SqliteTruncatesKey(flaws.TruncatesKey, SqliteClaim): ...


class SqlitePayloadAsKey(flaws.PayloadAsKey, SqliteClaim): ...


class SqliteUnsortedFingerprint(flaws.UnsortedFingerprint, SqliteClaim): ...


class SqliteModuleLock(flaws.ModuleLock, SqliteClaim): ...


class SqliteModuleCache(flaws.ModuleCache, SqliteClaim): ...


class SqliteReleasesInFinally(flaws.ReleasesInFinally, SqliteLease): ...


class SqliteTransaction(Sqlite, sql.Transaction): ...


class SqliteReadsBeforeBegin(sql.ReadsBeforeBegin, SqliteTransaction): ...


class SqliteEffectOutside(sql.EffectOutside, SqliteTransaction): ...


class SqliteKeyCommitsFirst(sql.KeyCommitsFirst, SqliteTransaction): ...


class SqliteDeletesOnCommitError(sql.DeletesOnCommitError, SqliteTransaction): ...


class SqliteUncheckedLoser(sql.UncheckedLoser, SqliteTransaction): ...


class SqliteNocaseKey(SqliteTransaction):
    """The column's collation merges keys that differ only in case."""

    defect = kinds.MERGED_KEYS
    schema = "CREATE TABLE calls (key text COLLATE NOCASE PRIMARY KEY, payload text, result text)"
