import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.StandardSocketOptions;
import java.nio.ByteBuffer;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.SocketChannel;
import java.nio.charset.StandardCharsets;
import java.util.function.BooleanSupplier;
import jdk.net.ExtendedSocketOptions;

/**
 * As little of an MQTT 3.1.1 client as MqttBench needs.
 *
 * <p>One thread serves every connection, inside {@link #runUntil}, and answers all that one read
 * brought with one write. So the load takes at most one core, and mostly far less.
 */
class MqttClient {
    static final int BODY_BYTES = 256;

    private static final int CONNECT = 1, CONNACK = 2, PUBLISH = 3, PUBACK = 4;
    private static final int SUBSCRIBE = 8, SUBACK = 9, PINGREQ = 12, PINGRESP = 13;
    private static final int SILENCE_MS = 120_000;
    private static final byte[] FILLING = JmsBench.BODY.substring(8).getBytes();
    private static final ByteBuffer input = ByteBuffer.allocateDirect(1 << 18);
    private static Selector selector;

    /** The requests, of all connections, that the broker has yet to answer. */
    static int unanswered;

    /** A body is two numbers, by which its receiver checks it, and filling. */
    interface Listener {
        void onMessage(int source, int number, int qos, boolean retained);
    }

    Listener listener =
            (source, number, qos, retained) -> {
                throw new AssertionError("a message came that nobody asked for");
            };
    Runnable onConfirmed = () -> {};

    private final SocketChannel channel;
    private final SelectionKey key;
    private ByteBuffer output = ByteBuffer.allocate(512);
    private byte[] partial = {};
    private int packetId;
    private int wantedQos;

    MqttClient(String id, boolean persistent) throws IOException {
        if (selector == null) selector = Selector.open();
        int port = Integer.parseInt(JmsBench.url);
        channel = SocketChannel.open(new InetSocketAddress("127.0.0.1", port));
        channel.setOption(StandardSocketOptions.TCP_NODELAY, true).configureBlocking(false);
        key = channel.register(selector, SelectionKey.OP_READ, this);
        request(CONNECT << 4, 12 + id.length());
        text("MQTT").put((byte) 4).put((byte) (persistent ? 0 : 2)).putShort((short) 3600);
        text(id);
        flush();
    }

    /** Leaves with the next {@link #flush}, which follows each callback. */
    void publish(String topic, int qos, boolean retain, int source, int number) {
        int flags = qos << 1 | (retain ? 1 : 0);
        header(PUBLISH << 4 | flags, 2 + topic.length() + 2 * qos + BODY_BYTES);
        text(topic);
        if (qos > 0) putPacketId();
        output.putInt(source).putInt(number).put(FILLING);
        unanswered += qos;
    }

    void subscribe(String filter, int qos) throws IOException {
        wantedQos = qos;
        request(SUBSCRIBE << 4 | 2, 5 + filter.length());
        putPacketId();
        text(filter).put((byte) qos);
        flush();
    }

    void ping() throws IOException {
        request(PINGREQ << 4, 0);
        flush();
    }

    void flush() throws IOException {
        if (output.position() == 0) return;
        channel.write(output.flip());
        key.interestOps(SelectionKey.OP_READ | (output.hasRemaining() ? SelectionKey.OP_WRITE : 0));
        output.compact();
    }

    void close() throws IOException {
        channel.close();
    }

    static void awaitAnswers() throws IOException {
        runUntil(() -> unanswered == 0);
    }

    static void runUntil(BooleanSupplier isDone) throws IOException {
        while (!isDone.getAsBoolean()) {
            if (selector.select(SILENCE_MS) == 0)
                throw new AssertionError("the broker fell silent before everything had arrived");
            for (SelectionKey ready : selector.selectedKeys()) {
                MqttClient client = (MqttClient) ready.attachment();
                if (ready.isReadable()) client.read();
                client.flush();
            }
            selector.selectedKeys().clear();
        }
    }

    private void read() throws IOException {
        if (channel.read(input.clear().put(partial)) < 0)
            throw new IOException("the broker closed the connection");
        input.flip();
        while (takePacket()) {}
        partial = new byte[input.remaining()];
        input.get(partial);
    }

    private boolean takePacket() throws IOException {
        int at = input.position() + 1;
        int length = 0;
        for (int shift = 0, digit = 128; digit >= 128; shift += 7) {
            if (at >= input.limit()) return false;
            digit = input.get(at++) & 255;
            length |= (digit & 127) << shift;
        }
        if (at + length > input.limit()) return false;
        int first = input.get() & 255;
        input.position(at + length);
        if (first >> 4 == PUBLISH) onPublish(first, at, at + length);
        else onAnswer(first >> 4, input.get(at + length - 1));
        return true;
    }

    private void onPublish(int first, int at, int end) {
        int qos = first >> 1 & 3;
        at += 2 + input.getShort(at);
        if (qos > 0) {
            header(PUBACK << 4, 2);
            output.putShort(input.getShort(at));
            at += 2;
        }
        if (end - at != BODY_BYTES) throw new AssertionError("a body of " + (end - at) + " bytes");
        listener.onMessage(input.getInt(at), input.getInt(at + 4), qos, (first & 1) == 1);
    }

    private void onAnswer(int type, int code) throws IOException {
        unanswered--;
        // Under Nagle's algorithm, a retained message would wait 40 ms for TCP's delayed ACK.
        if (type == SUBACK) channel.setOption(ExtendedSocketOptions.TCP_QUICKACK, true);
        switch (type) {
            case PUBACK -> onConfirmed.run();
            case CONNACK, SUBACK -> {
                if (code != (type == SUBACK ? wantedQos : 0))
                    throw new AssertionError("packet type " + type + " has the code " + code);
            }
            case PINGRESP -> {}
            default -> throw new AssertionError("unexpected packet type " + type);
        }
    }

    private void request(int first, int length) {
        unanswered++;
        header(first, length);
    }

    private void header(int first, int length) {
        if (output.remaining() < length + 5)
            output = ByteBuffer.allocate(2 * output.capacity() + length).put(output.flip());
        output.put((byte) first);
        for (; length >= 128; length >>= 7) output.put((byte) (length | 128));
        output.put((byte) length);
    }

    private ByteBuffer text(String ascii) {
        return output.putShort((short) ascii.length())
                .put(ascii.getBytes(StandardCharsets.US_ASCII));
    }

    private void putPacketId() {
        packetId = packetId % 65_535 + 1;
        output.putShort((short) packetId);
    }
}
