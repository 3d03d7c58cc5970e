"""Bugs to plant in Mantou, to show that the comparison finds them."""

from mantou.core.delivery.consumer import Consumer


def count_what_was_only_prefetched():
    close = Consumer.close

    def close_as_if_all_were_seen(consumer, *arguments, **options):
        consumer.mark_seen(next(reversed(consumer.in_flight), 0))
        close(consumer, *arguments, **options)

    Consumer.close = close_as_if_all_were_seen
