"""Where Mantou means to differ from ActiveMQ. docs/compatibility.md's list is made from this one.

An entry either *recognises* its difference, and then checks that Mantou did as the entry says, or
*avoids* the steps after which the two brokers could no longer be compared.
"""

from tests.differential.intended import counts, dead_letters, delivery, durable, retained, routes

SECTIONS = {
    "Delivery counts": (
        counts.RepeatedDoubt,
        counts.Suspects,
        counts.CountsAcrossRestart,
        counts.CountsAtClose,
        counts.DurableOverStomp,
    ),
    "Delivery": (
        delivery.OrderAcrossDestinations,
        delivery.MixedDeliveryModes,
        delivery.OrderOfReturns,
        delivery.WindowAfterRollback,
        delivery.GroupRestart,
        delivery.FirstInGroupAgain,
        delivery.GroupOverStomp,
        delivery.ExpiredInLine,
        delivery.ExclusiveByDefault,
        delivery.ExclusiveBesideGroups,
        delivery.SelectorOfAnotherProtocol,
        delivery.UnsubscribeInTransaction,
        delivery.PrefetchZeroOverStomp,
    ),
    "Durable subscriptions": (
        durable.AbsentSinceRestart,
        durable.CatchingUpAfterRestart,
        durable.ExpiryInABacklog,
        durable.AckOutOfOrder,
        durable.WildcardWithoutTopics,
        durable.PrefetchOnReturn,
        durable.PrioritiesInOneCommit,
        durable.SameDefinition,
        durable.NewTopicUnderARoute,
        durable.NoLocalAcrossConnections,
    ),
    "Routes": (
        routes.TwoWaysToOnePlace,
        routes.RoutedAtCommit,
        routes.QueueInAList,
        routes.ListedVirtualTopic,
        routes.WildcardInForwardTo,
        routes.WildcardForAPostfix,
    ),
    "Retained messages": (
        retained.RetainedAcrossRestart,
        retained.RetainedAgain,
        retained.RetainedOnEachRoute,
        retained.AlwaysRetroactiveAndDurable,
        retained.RequestToRetain,
        retained.RetainedPastExpiry,
    ),
    "Dead letters": (
        dead_letters.SecondDeadLetter,
        dead_letters.RejectedDeadLetter,
        dead_letters.FirstOrigin,
        dead_letters.AccountOfDeath,
        dead_letters.SenderOfDeadLetter,
        dead_letters.DeadLetterOfAWildcard,
        dead_letters.EvictedMessage,
        dead_letters.ExpiredBeforeCommit,
    ),
}
DIFFERENCES = tuple(each for section in SECTIONS.values() for each in section)
