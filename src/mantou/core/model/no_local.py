"""Let a durable subscription with noLocal know its own client's messages, whenever it reads them.

Such a client's messages carry a mark. It is made from the message's ID too, so it names nobody,
and means nothing on a message that another program sends on.
"""

from dataclasses import replace
from hashlib import blake2b

from mantou.core.model.content import Content

MARK = "mantouLocal"


def marked(content: Content, client_id: str) -> Content:
    return replace(content, properties={**content.properties, MARK: _mark(content, client_id)})


def is_from(content: Content, client_id: str) -> bool:
    return MARK in content.properties and content.properties[MARK] == _mark(content, client_id)


def _mark(content: Content, client_id: str) -> str:
    text = f"{client_id}\0{content.message_id}"
    return blake2b(text.encode(errors="surrogatepass"), digest_size=12).hexdigest()
