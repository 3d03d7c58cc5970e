"""The Java cases through Qpid JMS: those written for ActiveMQ's client, and those of JMS 2."""

import pytest

from tests.interop.jms import JAKARTA_SOURCES, QPID_SOURCES, SOURCES, cases_in

CASES = [case for folder in (SOURCES, JAKARTA_SOURCES, QPID_SOURCES) for case in cases_in(folder)]
LEFT_OUT = {
    "Qpid JMS has no XA": [
        "CrashCases.preparedBranchesWaitForTheirVerdict",
        "SharedCases.preparedAckIsKeptFromTheOtherMembersAcrossACrash",
        "TransactionCases.xaBranchesCommitAndRollBack",
        "TransactionCases.preparedBranchOutlivesItsConnection",
        "TransactionCases.consumerGoesOnInANewBranchWhileItsLastIsPrepared",
    ],
    "it is about OpenWire's encodings and versions, or the options of its client": [
        "AcknowledgementCases.optimizedAcknowledgementsCoverWhatWasReceived",
        "WireCases.compressedBodiesArrive",
        "WireCases.clientsMayWishForDifferentEncodings",
        "WireCases.messagesCrossBetweenWireVersions9To12",
        "WireCases.everyWireVersionSubscribesAndCommits",
    ],
    "it reads an OpenWire command out of an advisory": [
        "AdvisoryCases.connectionsAreAnnounced",
        "AdvisoryCases.producersAreCounted",
        "AdvisoryCases.lateWatcherHearsOfConsumersThatAreAlreadyThere",
        "AdvisoryCases.expiryIsAnnounced",
        "AdvisoryCases.deadLettersAreAnnounced",
    ],
    "it calls ActiveMQ's client outside JMS": [
        "AdvisoryCases.destinationSourceFollowsDestinations",
        "FailoverCases.clientIdIsFreeTheMomentItsSocketCloses",
        "QueueCases.idleConsumerHoldsNoMoreThanItsPrefetch",
        "SelectorCases.brokerRefusesASelectorThatDoesNotParse",
        "SharedCases.typoIsRefusedAndDestroyingTheQueueUnsubscribes",
    ],
    "AMQP has no sequence numbers by which to know a repeated send, so it is stored twice": [
        "FailoverCases.sendRepeatedAfterALostResponseIsStoredOnce",
        "FailoverCases.sendRepeatedAfterACrashIsStoredOnce",
    ],
    "Qpid JMS rolls back a transaction that is open or begun while it reconnects": [
        "FailoverCases.commitRepeatedAfterALostResponseDeliversOnce",
        "FailoverCases.openTransactionOfSendsIsReplayedAfterACrash",
    ],
    "it would wait for the broker's idle timeout, which an AMQP client cannot shorten": [
        "FailoverCases.returningClientTakesOverFromItsStaleSocket",
        "FailoverCases.silentPeerLosesItsClientIdThroughTheHeartbeat",
    ],
}
# Beside those that are marked in their source: ActiveMQ fails these over AMQP alone.
BEYOND_ACTIVEMQ = {
    "AcknowledgementCases.prefetchedMessageDoesNotCountAsDelivered": "it counts what is unseen",
    "AcknowledgementCases.clientAcknowledgeCoversAllThatWasReceived": "it counts what is unseen",
    "LifetimeCases.expiredPersistentMessageBecomesADeadLetter": "its dead letter never arrives",
    "LifetimeCases.poisonMessageBecomesADeadLetter": "it names no cause",
    "LifetimeCases.scheduleRepeatsAsOftenAsAsked": "its repeats have one ID",
    "QueueCases.messageGroupStaysWithOneConsumer": "it does not mark a new owner's first",
    "RoutingCases.temporaryQueueCarriesRepliesAndEndsWithItsOwner": "it says internal-error",
}
_LEFT_OUT = {name for names in LEFT_OUT.values() for name in names}


@pytest.mark.parametrize(
    "case", [case for case in CASES if case.name not in _LEFT_OUT], ids=lambda case: case.name
)
def test_qpid_jms(qpid_jms, case, reference):
    if reference and (reason := case.beyond_activemq or BEYOND_ACTIVEMQ.get(case.name)):
        pytest.skip(f"not promised by ActiveMQ: {reason}")
    qpid_jms(case.name)


def test_each_case_that_is_named_here_exists():
    assert not {*_LEFT_OUT, *BEYOND_ACTIVEMQ} - {case.name for case in CASES}
