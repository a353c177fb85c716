"""Searches the flags of tfgda-federate or tfgda-finetune, and chooses by validation data.

Name the program, give its flags as usual, and add a --vary for each thing to search:

tfgda-sweep federate --vary=learning_rate=0.03,0.1,0.3 --vary=adabest.beta=0.8,0.9 --seeds=3
tfgda-sweep federate --algorithm=fedavg --algorithm=adabest --vary=learning_rate=0.01:1:log
tfgda-sweep finetune --data=photos --vary=learning_rate=1e-5:1e-3:log --trials=10
"""

from typing import NoReturn

from . import cli, searching

define = searching.define


def run() -> NoReturn:
    cli.run(__name__, lambda *given: cli.show(searching.call("sweep", *given)), passes_on=True)
