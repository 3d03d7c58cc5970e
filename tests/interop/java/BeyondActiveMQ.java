/** Marks a promise that ActiveMQ does not make, with the reason. */
@interface BeyondActiveMQ {
    String value();
}
