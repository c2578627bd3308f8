"""A correct store on SQLAlchemy's ORM and its connection pool."""

from functools import partial

from sqlalchemy import JSON, create_engine, make_url
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from retryproof import Adapter, KeyConflict


class Base(DeclarativeBase):
    pass


class Call(Base):
    __tablename__ = "calls"

    key: Mapped[str] = mapped_column(primary_key=True)
    payload = mapped_column(JSON)
    result = mapped_column(JSON)


def pooled_engine(dsn):
    return create_engine(make_url(dsn).set(drivername="postgresql+psycopg"))


class PostgresSqlalchemy(Adapter):
    """The loser of a race lets its unique violation escape, and its retry replays."""

    backend = "postgres"
    promise = "exactly-once"

    @classmethod
    def setup(cls, env):
        engine = pooled_engine(env.dsn)
        Base.metadata.create_all(engine)
        engine.dispose()

    def __init__(self, env):
        self.engine = pooled_engine(env.dsn)

    def execute(self, key, payload, effect):
        with Session(self.engine) as session, session.begin():
            call = session.get(Call, key)
            if call is None:
                call = Call(key=key, payload=payload)
                session.add(call)
                session.flush()
                # Without this option the driver reads a percent sign as a placeholder.
                verbatim = {"no_parameters": True}
                sql = partial(session.connection().exec_driver_sql, execution_options=verbatim)
                call.result = effect(payload, sql=sql)
            if call.payload != payload:
                raise KeyConflict
            return call.result
