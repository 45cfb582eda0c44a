"""Sets lovely up in gdb: `source` this file, unless the program has it embedded."""

import os
import sys

import gdb


def lovely_register() -> None:
    """Does nothing the second time. Names stay local, since scripts share gdb's __main__."""
    if any(getattr(lookup, "name", "") == "lovely" for lookup in gdb.pretty_printers):
        return
    if "lovely_gdb_target" not in sys.modules:
        # When another script sources this one, __file__ can be that script's.
        sys.path.append(os.path.dirname(os.path.abspath(lovely_register.__code__.co_filename)))
    import lovely_gdb_commands
    import lovely_gdb_printers
    import lovely_gdb_target

    lovely_gdb_target.Limit()
    lovely_gdb_commands.Command()
    lovely_gdb_commands.HasNan()
    gdb.pretty_printers.insert(0, lovely_gdb_printers.Lookup())
    for event in (gdb.events.new_objfile, gdb.events.clear_objfiles, gdb.events.exited):
        event.connect(lambda _: lovely_gdb_target.find_reader.cache_clear())


lovely_register()
