"""The main module of a process that multiprocessing spawns in a call. It has what the caller's main program defines."""

if __name__ == "__mp_main__":
    from .files import given as _given
    from .pickling import load_program as _load_program

    with open(_given("function"), "rb") as _file:
        _load_program(_file.read(), globals())
