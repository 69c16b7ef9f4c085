"""The actor through which a Train run's workers get their legs."""

import asyncio


class Mailbox:
    def __init__(self, workers: int) -> None:
        self.inboxes: list[asyncio.Queue[bytes | None]] = [asyncio.Queue() for _ in range(workers)]

    async def deliver(self, message: bytes | None) -> None:
        """Returns when every worker has answered."""
        for inbox in self.inboxes:
            inbox.put_nowait(message)
        for inbox in self.inboxes:
            await inbox.join()

    async def take(self, rank: int) -> bytes | None:
        return await self.inboxes[rank].get()

    async def answer(self, rank: int) -> None:
        self.inboxes[rank].task_done()
