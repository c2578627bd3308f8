import json
import sys
from importlib import import_module

peer, rounds = sys.argv[1:]
print(json.dumps(import_module(f"peers.with_{peer}").measure(int(rounds))))
