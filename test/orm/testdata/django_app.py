"""Usage: python3 django_app.py migrate | place ID | result ID"""
import json
import os
import sys

import django
from django.conf import settings
from django.core.management import call_command
from psycopg2.extensions import parse_dsn

options = parse_dsn(os.environ["DATABASE_URL"])
settings.configure(
    INSTALLED_APPS=["shop"],
    DEFAULT_AUTO_FIELD="django.db.models.AutoField",
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname"), "OPTIONS": options}},
)
django.setup()

from shop import models

match sys.argv[1:]:
    case ["migrate"]:
        call_command("migrate")
    case ["place", id]:
        models.place(int(id))
    case ["result", id]:
        result = models.result(int(id))
        print(result["state"], json.dumps(result["body"], separators=(",", ":")))
