"""A station's SQLite file or PostgreSQL database: all that differs between the two."""

import json
import secrets
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Engine,
    Table,
    any_,
    bindparam,
    create_engine,
    func,
    literal,
    make_url,
    select,
    text,
)
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.pool import QueuePool
from sqlalchemy.types import ARRAY

from wiltscout.errors import DeviceError, InputError, WiltscoutError
from wiltscout.store.database import BusyError
from wiltscout.sync.retrying import Unreachable
from wiltscout_tools.inventory.places import APPLICATION_ID
from wiltscout_tools.inventory.schema import editions

LOCK_WAIT_S = 60
CHECKPOINT_AGAIN_S = 0.5
TABLES_SCHEMA = "wiltscout_register"
_EACH = text("SELECT value FROM json_each(:each)")


def among(db: Connection, column: ColumnElement, values: Iterable[object]) -> ColumnElement[bool]:
    """`column IN values`, as one parameter however many they are."""
    if db.dialect.name == "postgresql":
        return column == any_(literal(list(values), ARRAY(column.type)))
    return column.in_(_EACH.bindparams(bindparam("each", json.dumps(list(values)), unique=True)))


def insert_rows(db: Connection, table: Table, names: Sequence[str], rows: Sequence[tuple]) -> None:
    """Straight through the driver, which is several times faster for wide rows."""
    if not rows:
        return
    target = f"{table.name} ({', '.join(names)})"
    if db.dialect.name == "postgresql":
        with db.connection.cursor() as cursor, cursor.copy(f"COPY {target} FROM STDIN") as copy:  # type: ignore[attr-defined]
            for row in rows:
                copy.write_row(row)
    else:
        db.exec_driver_sql(f"INSERT INTO {target} VALUES ({','.join('?' * len(names))})", [*rows])


def update_rows(db: Connection, table: Table, names: Sequence[str], rows: Sequence[tuple]) -> None:
    """The first of `names` says which row."""
    if not rows:
        return
    key, *others = names
    if db.dialect.name == "postgresql":
        arrays = [
            literal(list(values), ARRAY(table.c[name].type))
            for name, values in zip(names, zip(*rows, strict=True), strict=True)
        ]
        news = func.unnest(*arrays).table_valued(*names).render_derived()
        update = table.update().where(table.c[key] == news.c[key])
        db.execute(update.values({name: news.c[name] for name in others}))
    else:
        settings = ", ".join(f"{name} = ?" for name in others)
        key_last = [(*values, which) for which, *values in rows]
        db.exec_driver_sql(f"UPDATE {table.name} SET {settings} WHERE {key} = ?", key_last)


def note_change(db: Connection) -> None:
    """Have this write raise the station's edition."""
    db.info["is_changed"] = True


class Storage:
    """Any thread may use it. Writers take turns, across processes, and never hold up a reader."""

    is_writable = True
    _begin_reading: str
    _begin_writing: str
    _fault = DeviceError

    def __init__(self, engine: Engine, name: str) -> None:
        self._engine = engine
        self._name = name
        self._turn = threading.RLock()

    def __str__(self) -> str:
        return self._name

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """One consistent view."""
        with self._transaction(self._begin_reading) as db:
            yield db

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """All or nothing, and on the disk when it returns."""
        if not self.is_writable:
            raise InputError(f"{self} is read-only, or its disk is full: copy it elsewhere.")
        with self._turn:
            with self._transaction(self._begin_writing) as db:
                db.info["is_changed"] = False
                yield db
                if db.info["is_changed"]:
                    number = (db.scalar(select(func.max(editions.c.number))) or 0) + 1
                    db.execute(editions.insert(), {"number": number, "token": secrets.token_hex(8)})
                db.commit()
            self.consolidate()

    def consolidate(self) -> None:
        """Leave nothing that is committed outside the store's one file, if it has one."""

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        try:
            with self._engine.connect() as db:
                db.exec_driver_sql(begin)
                yield db
        except (DBAPIError, self._engine.dialect.loaded_dbapi.Error) as error:
            # The driver's own words hold neither the statement's values nor the password.
            raise self._explained(getattr(error, "orig", error)) from None

    def _explained(self, error: Exception) -> WiltscoutError:
        why = " ".join(str(error).split()).rstrip(".")
        if "database is locked" in why:
            return BusyError(f"Another Wiltscout keeps writing to {self}: stop it.")
        kind = self._fault if type(error).__name__ == "OperationalError" else InputError
        return kind(f"Cannot open or use the station's database {self}: {why}.")


class FileStorage(Storage):
    """The one file holds everything whenever no write is under way, so it can simply be copied."""

    _begin_reading = "BEGIN"
    _begin_writing = "BEGIN IMMEDIATE"

    def __init__(self, path: Path, name: str, is_durable: bool = True) -> None:
        self.path = path
        self._is_durable = is_durable
        self._retry: threading.Timer | None = None
        engine = create_engine(
            "sqlite://", creator=self._connect, poolclass=QueuePool, max_overflow=-1
        )
        super().__init__(engine, name)

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self.path, timeout=LOCK_WAIT_S, isolation_level=None, check_same_thread=False
        )
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            # The aircraft forgets what the station has confirmed.
            connection.execute(f"PRAGMA synchronous = {'FULL' if self._is_durable else 'OFF'}")
            connection.execute("PRAGMA cache_size = -32768")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def consolidate(self) -> None:
        """Move the log into the file. A reader of an older view delays that, so try again."""
        if not self._is_durable:
            return
        with self._turn, suppress(sqlite3.Error), closing(self._engine.raw_connection()) as raw:
            self._stop_retrying()
            cursor = raw.cursor()
            cursor.execute("PRAGMA wal_checkpoint(PASSIVE)")
            is_busy, logged, moved = cursor.fetchall()[0]
            if is_busy or moved < logged:
                self._retry = threading.Timer(CHECKPOINT_AGAIN_S, self.consolidate)
                self._retry.daemon = True
                self._retry.start()

    def _stop_retrying(self) -> None:
        if self._retry:
            self._retry.cancel()

    def close(self) -> None:
        with self._turn:
            self._stop_retrying()
            super().close()


class ServerStorage(Storage):
    _begin_reading = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
    _begin_writing = f"SELECT pg_advisory_xact_lock({APPLICATION_ID})"
    _fault = Unreachable  # so a sync outlasts a cut link, a restart or a long queue of writers

    def __init__(self, address: str) -> None:
        try:
            url = make_url(address).set(drivername="postgresql+psycopg")
        except (ArgumentError, ValueError):
            url = None
        # With a bare @ in the password, the rest of it would pass for the host, and be printed.
        if url is None or address.count("@") > (url.username is not None):
            raise InputError(
                "That is not an address like postgresql://USER:PASSWORD@HOST/DATABASE. "
                "In a password, write @ as %40."
            )
        settings = f"search_path={TABLES_SCHEMA},public", f"lock_timeout={LOCK_WAIT_S}s", "jit=off"
        engine = create_engine(
            url,
            max_overflow=20,
            pool_pre_ping=True,
            connect_args={
                "options": " ".join(f"-c {setting}" for setting in settings),
                "connect_timeout": 10,
                "client_encoding": "utf8",
                "prepare_threshold": None,  # a plan made for one tree would be kept for thousands
            },
        )
        hidden: Any = url.difference_update_query(["password", "sslpassword"])
        super().__init__(engine, hidden.set(drivername="postgresql").render_as_string())
