"""The real service with 10 and with 500 agents: the agent's own protocol code, with tasks that end
at once."""

import asyncio
import json
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from websockets.asyncio.client import connect

from benchmarks.measure import report, scratch, service
from slotwise import Client, Task
from slotwise.agent.state import Agent
from slotwise.model.messages import AGENT_ROUTE, PROTOCOL, Assignment, Hello, Orders, Result, Welcome
from slotwise.model.resources import CPU, Resources
from slotwise.model.tasks import Cause

TASKS = 100_000
CONFIGURATION = '[pools.main]\nmode = "observe"\ncpus = 2\n'


class InstantRunner:
    def __init__(self) -> None:
        self.started: list[int] = []

    is_short = False

    def start(self, assignment: Assignment) -> None:
        self.started.append(assignment.key)

    def stop(self, key: int, cause: Cause, evidence: str, grace: float) -> None:
        pass

    def guard(self, until: float) -> None:
        pass


async def be_agent(number: int, state: Path) -> None:
    url = json.loads((state / "owner.json").read_text())["local_url"].replace("http", "ws") + AGENT_ROUTE
    headers = {"Authorization": f"Bearer {(state / 'agent-token').read_text().strip()}"}
    hello = Hello(
        PROTOCOL, "", identity=str(number), pool="main", job=None, host="", size=Resources(2 * CPU), clock=0
    )
    runner = InstantRunner()
    agent = Agent(time, runner, hello)
    async with connect(
        url, additional_headers=headers, compression=None, proxy=None, open_timeout=60
    ) as socket:
        await socket.send(msgspec.msgpack.encode(agent.hello()))
        agent.welcomed(msgspec.msgpack.decode(await socket.recv(), type=Welcome))
        while True:
            agent.advance()
            while runner.started:
                agent.ended(Result(runner.started.pop(), 0, 0.001))
                agent.advance()
            if message := agent.report():
                await socket.send(msgspec.msgpack.encode(message))
            with suppress(TimeoutError):
                async with asyncio.timeout(max(0, agent.next_wake() - time.monotonic())):
                    agent.obey(msgspec.msgpack.decode(await socket.recv(), type=Orders))


async def rate(count: int, state: Path, client: Client) -> float:
    agents = [asyncio.create_task(be_agent(number, state)) for number in range(count)]
    while (await asyncio.to_thread(client.status))["pools"][0]["workers"] < count:
        await asyncio.sleep(0.1)
    began = time.perf_counter()
    batch = await asyncio.to_thread(client.submit, Task("true {n}", each={"n": list(range(TASKS))}))
    assert (await asyncio.to_thread(client.wait, batch=batch))["succeeded"] == TASKS
    took = time.perf_counter() - began
    assert not any(agent.done() for agent in agents)
    for agent in agents:
        agent.cancel()
    await asyncio.gather(*agents, return_exceptions=True)
    return TASKS / took


def main() -> None:
    rates = []
    for count in (10, 500):
        with scratch() as folder:
            (folder / "slotwise.toml").write_text(CONFIGURATION)
            with service(folder) as (_, client):
                rates.append(asyncio.run(rate(count, folder / ".slotwise", client)))
        report(f"{count} agents", f"{rates[-1]:,.0f} tasks a second")
    report("500 against 10", f"{rates[1] / rates[0]:.2f}x", "at least 0.5x")
