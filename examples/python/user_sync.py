"""Keep a copy of the user directory in step, even while this program is not running."""

import argparse

import mantou

worker = mantou.Worker(client_id="bbb")


@worker.topic("userSyncTopic", durable="bbb")
def update(message: mantou.Message) -> None:
    print(message.text(), flush=True)


def follow(url: str) -> None:
    """The subscriber as a service: it outlasts the broker's restarts, and stops at a signal."""
    worker.run(url)


def subscribe(url: str) -> None:
    """Print what is waiting, and leave after two quiet seconds. The subscription stays."""
    with mantou.connect(url, client_id="bbb") as connection:
        subscription = connection.topic("userSyncTopic").subscribe(durable="bbb")
        for message in subscription.messages(timeout=2):
            print(message.text())
            message.ack()


def publish(url: str) -> None:
    with mantou.connect(url) as connection:
        topic = connection.topic("userSyncTopic")
        for user_id in range(1, 101):
            # Returns once the broker has the message on disk.
            topic.send(json={"id": user_id})


if __name__ == "__main__":
    commands = {"follow": follow, "subscribe": subscribe, "publish": publish}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("url", nargs="?", default="tcp://localhost:61616")
    arguments = parser.parse_args()
    commands[arguments.command](arguments.url)
