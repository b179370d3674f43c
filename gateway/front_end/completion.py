"""Job ids for the shell's Tab key, which cannot wait for `Gateway` to load."""

from contextlib import suppress

from gateway.errors import GatewayError
from gateway.store import completion
from gateway.util.files import gateway_home, require_own_home


def complete_id(start: str) -> list[str]:
    if not ((home := gateway_home()) / "gateway.db").exists():  # The site may have moved it, which is slow to read.
        from gateway.site.config import Config

        with suppress(GatewayError):
            home = Config.load().home
    with suppress(GatewayError):
        require_own_home(home)
        return completion.ids_starting_with(home, start)
    return []
