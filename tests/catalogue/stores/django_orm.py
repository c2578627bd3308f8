"""A correct store on Django's ORM."""

from contextlib import closing

import django
from django.conf import settings
from django.db import connections, models, transaction
from django.db.utils import ConnectionHandler
from psycopg.conninfo import conninfo_to_dict

from retryproof import Adapter, KeyConflict

if not settings.configured:
    settings.configure(TIME_ZONE="UTC")
    django.setup()


class Call(models.Model):
    key = models.CharField(primary_key=True, max_length=255)
    payload = models.JSONField()
    result = models.JSONField(null=True)

    class Meta:
        app_label = "catalogue"


def default_connection(dsn):
    """Point this thread's ORM at a database whose address was unknown when settings loaded."""
    options = conninfo_to_dict(dsn)
    name = options.pop("dbname")
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": name, "OPTIONS": options}
    connections["default"] = ConnectionHandler({"default": database}).create_connection("default")
    return closing(connections["default"])


class PostgresDjango(Adapter):
    """`get_or_create` inside `atomic`, with a connection for each request."""

    backend = "postgres"
    promise = "exactly-once"

    @classmethod
    def setup(cls, env):
        with default_connection(env.dsn) as db, db.schema_editor() as editor:
            editor.create_model(Call)

    def __init__(self, env):
        self.dsn = env.dsn

    def execute(self, key, payload, effect):
        with default_connection(self.dsn) as db, transaction.atomic():
            call, created = Call.objects.get_or_create(key=key, defaults={"payload": payload})
            if created:
                with db.cursor() as cursor:
                    call.result = effect(payload, sql=cursor.execute)
                call.save(update_fields=["result"])
        if call.payload != payload:
            raise KeyConflict
        return call.result
